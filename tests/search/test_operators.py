from collections import Counter
from random import Random

import pytest

from gemmlab.errors import InputError
from gemmlab.search import Context, register_operator
from gemmlab.search.breeding import Breeder
from gemmlab.search.operators import OPERATORS, Member
from gemmlab.search.registry import create

MEMBERS = [Member({"MatrixInstruction": "xxxy"[i]}, (i, i // 2), f, i) for i, f in enumerate([1.0, 0.6, 0.3, 0.1])]
CHOICES = [{kind: name} for kind in ("selection", "crossover", "mutation", "survival") for name in OPERATORS[kind]]
CHOICES += [{"crossover": {"common": {"mode": mode}}} for mode in OPERATORS["pairing"]]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("tournament", {}, [3 / 6, 2 / 6, 1 / 6, 0]),
        ("tournament", {"k": 9}, [1, 0, 0, 0]),
        ("rank", {}, [0.4, 0.3, 0.2, 0.1]),
        ("roulette_wheel", {}, [0.5, 0.3, 0.15, 0.05]),
        ("beta", {}, [(1 - i / 4) ** 2.5 - (1 - (i + 1) / 4) ** 2.5 for i in range(4)]),
        ("truncation", {"elite_ratio": 0.6}, [0.5, 0.5, 0, 0]),
        ("random", {}, [0.25] * 4),
        ("ranked_round_robin", {"mode": "rank"}, [3 / 12, 2 / 12, 1 / 12, 0.5]),
    ],
)
def test_selection_draws_with_ductiles_probabilities(name, options, expected):
    counts = Counter(member.row for member in OPERATORS["selection"][name](MEMBERS, 6000, Random(0), **options))
    assert [counts[row] / 6000 for row in range(4)] == pytest.approx(expected, abs=0.02)


def test_round_robin_visits_each_buckets_best_first():
    assert [m.row for m in OPERATORS["selection"]["ranked_round_robin"](MEMBERS, 3, Random(0))] == [0, 3, 1]


@pytest.mark.parametrize(
    ("mode", "weights"), [("random", [1, 1, 1]), ("diverse", [1, 2, 2]), ("fitness", [16, 13, 9]), ("rank", [3, 2, 1])]
)
def test_pairing(mode, weights):
    def pairs(members, count):
        return Counter((a.row, b.row) for a, b in OPERATORS["pairing"][mode](members, count, Random(0)))

    drawn = pairs(MEMBERS[:3], 6000)
    shares = [drawn[pair] / 6000 for pair in [(0, 1), (0, 2), (1, 2)]]
    assert shares == pytest.approx([weight / sum(weights) for weight in weights], abs=0.02)
    assert len(pairs(MEMBERS, 6)) == 6


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ux", "000 001 010 011 100 101 110 111"),
        ("hux", "010 100 110"),
        ("spx", "001 011 111"),
        ("tpx", "010 100 110"),
    ],
)
def test_crossover_swaps_these_genes_and_no_others(name, expected):
    swaps = (OPERATORS["crossover"][name]((0, 0, 0), (1, 1, 0), Random(seed)) for seed in range(200))
    assert {"".join(str(int(swap)) for swap in mask) for mask in swaps} == set(expected.split())


def test_mutation_always_changes_and_nearby_prefers_the_next_value():
    rng = Random(0)
    drawn = {name: Counter(mutate(2, 6, rng) for _ in range(2000)) for name, mutate in OPERATORS["mutation"].items()}
    assert set(drawn["uniform"]) == set(drawn["nearby"]) == {0, 1, 3, 4, 5}
    assert set(drawn["step"]) == {1, 3}
    assert drawn["nearby"][3] > 2 * drawn["nearby"][5]


@pytest.mark.parametrize(("name", "rows"), [("fitness", [0, 1]), ("current", [1, 2]), ("test", [0, 3])])
def test_survival(name, rows):
    assert [member.row for member in OPERATORS["survival"][name](MEMBERS[::3], MEMBERS[1:3], 2, Random(0))] == rows


def breeder(space, **settings):
    return Breeder(space.genes, create("ductile", Context(space), **settings).settings(), Random(0))


def test_the_elite_come_first_and_common_wins_clashes(space):
    common = {"ratio": 0.75, "elitism": 0.34, "replacement": False, "k": 9}
    selected = breeder(space, selection={"common": common, "tournament": {"k": 1}}).select(MEMBERS[::-1])
    assert [member.row for member in selected] == [0, 1, 2]


def test_mutation_weights_scale_each_genes_rate(space):
    mutate = breeder(space, mutation={"weights": {"a": 0, "b": 99}}).mutate
    changes = [sum(map(bool, gene)) / 1000 for gene in zip(*(mutate([0] * 6) for _ in range(1000)), strict=True)]
    assert changes == pytest.approx([0, 1, *[1 / 6] * 4], abs=0.04)


@pytest.mark.filterwarnings("ignore:.*one bucket")
@pytest.mark.parametrize("choice", CHOICES, ids=str)
def test_every_operator_drives_a_search_uphill(choice, space, drive, hill):
    scores = [hill(p.candidate) for p in drive(create("ductile", Context(space), pop_size=32, **choice), hill, 200)]
    assert max(scores[32:]) > max(scores[:32])


def test_a_users_operator_plugs_in_with_its_options(space, drive, hill, monkeypatch):
    monkeypatch.setitem(OPERATORS, "crossover", dict(OPERATORS["crossover"]))
    register_operator("crossover", "one", lambda a, b, rng, *, gene=0: [place == gene for place in range(len(a))])
    register_operator("crossover", "broken", lambda a, b, rng: [True])
    backend = create("ductile", Context(space), pop_size=16, crossover={"name": "one", "one": {"gene": 2}})
    children = [proposal for proposal in drive(backend, hill, 48) if proposal.crossover == "one"]
    assert {gene for child in children for gene, donor in child.inherited.items() if donor} == {"c"}
    backend.configure(crossover="broken")
    with pytest.raises(InputError, match="'broken' must return a bool for each gene"):
        backend.propose()
