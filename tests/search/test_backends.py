"""What every backend promises."""

import json
import math

import pytest

from gemmlab.errors import InputError
from gemmlab.search import Backend, Context, Outcome, Proposal, register, registry
from gemmlab.search.space import SearchSpace, key

SETTINGS = {"guided": {"children": 200}, "ductile": {"pop_size": 10}, "random": {}, "exhaustive": {}}


@pytest.fixture(params=SETTINGS)
def make(request):
    return lambda space, **context: registry.create(request.param, Context(space, **context), **SETTINGS[request.param])


def test_nothing_invalid_or_the_same_is_proposed(make, space, drive, hill):
    def identity(candidate):
        return key(candidate | {"a": 0, "c": 0})

    candidates = [proposal.candidate for proposal in drive(make(space, identity=identity), hill, 60)]
    assert len(set(map(identity, candidates))) == 60
    assert all(candidate in space for candidate in candidates)


@pytest.mark.parametrize("score", [1.0, 0.0, -3.0, math.nan, math.inf, None])
@pytest.mark.parametrize("lists", [{"a": [1]}, {"a": [1, 2], "b": ["x", None, [1, 2]]}])
def test_a_small_space_is_measured_whole_whatever_the_scores(make, drive, score, lists):
    space = SearchSpace(lists)
    assert sorted(repr(p.candidate) for p in drive(make(space), lambda c: score, 99)) == sorted(map(repr, space))


def test_an_empty_space_is_refused_with_the_reasons(make):
    with pytest.raises(InputError, match="valid rejected 16"):
        make(SearchSpace({"a": range(4), "b": range(4)}, lambda c: False)).propose()


@pytest.mark.parametrize("stop", [7, 10, 33])
def test_a_restored_search_continues_as_the_unbroken_one(make, space, drive, hill, stop):
    whole, first, second, told = drive(make(space), hill, 45), make(space), make(space), []
    before = drive(first, hill, stop, told)
    second.restore(told, json.loads(json.dumps(first.state())))
    assert before + drive(second, hill, 45 - stop) == whole


def test_an_edited_space_keeps_what_was_measured(make, space, drive, hill):
    backend = make(space)
    before = drive(backend, hill, 25)
    edited = space.replace({"c": [8, 9], "g": ["x", "y"]})
    backend.retarget(Context(edited))
    between = drive(backend, hill, 20)
    backend.retarget(Context(space))
    after = drive(backend, hill, 20)
    assert all(proposal.candidate in edited for proposal in between)
    assert len({key(proposal.candidate) for proposal in before + between + after}) == 65


def test_an_injected_candidate_is_not_proposed(make, drive):
    backend = make(SearchSpace({"a": range(6)}))
    backend.tell([Outcome({"a": 2}, (5.0,))])
    assert sorted(proposal.candidate["a"] for proposal in drive(backend, lambda c: 1.0, 99)) == [0, 1, 3, 4, 5]


def test_a_misspelt_setting_is_refused_and_changes_nothing(make, space):
    backend = make(space)
    before = backend.settings()
    with pytest.raises(InputError, match="'colour'"):
        backend.configure(colour=1)
    backend.configure(**before)
    assert backend.settings() == before


@pytest.mark.parametrize("name", ["guided", "ductile"])
def test_a_child_records_its_lineage(name, space, drive, hill):
    proposals = drive(registry.create(name, Context(space), **SETTINGS[name]), hill, 60)
    candidates = [proposal.candidate for proposal in proposals]
    assert any(len(p.parents) == 2 and p.crossover == "ux" and p.mutated for p in proposals)
    for index, child in enumerate(proposals):
        assert all(parent in candidates[:index] for parent in child.parents)
        assert sorted([*child.inherited, *child.mutated]) == (sorted(child.candidate) if child.parents else [])
        assert all(child.candidate[gene] == child.parents[donor][gene] for gene, donor in child.inherited.items())


@pytest.mark.parametrize("name", ["guided", "ductile", "random"])
def test_seeds_differ(name, space):
    assert registry.create(name, Context(space, 1)).propose(3) != registry.create(name, Context(space, 2)).propose(3)


@pytest.mark.parametrize(("name", "setting"), [("ductile", {"pool": [{"a": 1}]}), ("random", {"cost": "registers"})])
def test_another_backends_setting_warns(name, setting, space):
    with pytest.warns(UserWarning, match="cannot honour"):
        registry.create(name, Context(space), **setting)


def test_exhaustive_walks_in_tensiles_order(drive):
    backend = registry.create(" Tensile ", Context(SearchSpace({"a": [1, 2], "b": [3, 4]})))
    assert [tuple(p.candidate.values()) for p in drive(backend, lambda c: 1.0, 9)] == [(1, 3), (2, 3), (1, 4), (2, 4)]


def test_a_pool_replaces_enumeration(drive):
    context = Context(SearchSpace({"a": [1, 2]}, lambda c: c["a"] < 9))
    with pytest.warns(UserWarning, match="1 of the pool's 4"):
        backend = registry.create("exhaustive", context, pool=[{"a": 5}, {"a": 9}, {"a": 5}, {"a": 1}])
    assert [proposal.candidate for proposal in drive(backend, lambda c: 1.0, 9)] == [{"a": 5}, {"a": 1}]
    with pytest.raises(InputError, match="None of the pool"):
        backend.configure(pool=[{"a": 9}])


def test_users_can_register_a_backend(space, monkeypatch):
    class First(Backend):
        def propose(self, limit=None):
            return [Proposal(next(iter(self.context.space)))]

        def tell(self, outcomes):
            pass

    monkeypatch.setattr(registry, "_ADDED", {})
    register("First", First)
    assert isinstance(registry.create("first", Context(space)), First)
    with pytest.raises(InputError, match=r"Did you mean 'guided'.*ductile.*first"):
        registry.create("giuded", Context(space))
    with pytest.raises(InputError, match="built-in"):
        register("random", First)
