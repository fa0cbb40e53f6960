"""`narrow`: from a config and its results to the next config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.edges import Edge, edges_of
from gemmlab.analysis.problems import labels
from gemmlab.analysis.scores import Flags, Floats, Ints, Scores, checked, codes, first_of, score
from gemmlab.analysis.sublists import Lists, shortest
from gemmlab.checks import checked_share
from gemmlab.errors import InputError
from gemmlab.files import PathLike
from gemmlab.formats.bench import read_bench
from gemmlab.formats.tensile.config import Config, Search, as_config
from gemmlab.formats.tensile.join import listed_values, with_blocks
from gemmlab.gemm.table import CONFIG_BLOCK, records_of
from gemmlab.search.genes import Candidate, freeze, key
from gemmlab.search.space import SearchSpace, genes
from gemmlab.text import counted, printable

_ALLOWANCE = 200_000_000  # of work on one block, which is about two seconds; as much again goes into the estimate
_MOST_FOLDS = 24
_SHAPE = ("m", "n", "k", "batch")
_LISTED = 30  # sizes of a block in the summary, and values of a list


@dataclass(frozen=True, eq=False, repr=False)
class Narrowed:
    """The next config, and what it gives up. Print it for a summary."""

    config: Config
    combinations: pd.DataFrame  # for each block: `before`, `after`, and whether no smaller product exists (`optimal`)
    regrets: pd.DataFrame  # for each block and size: `regret`, and `held_out_regret` when narrowed without that size
    edges: pd.DataFrame  # winners at the end of a list, with the values to `try_next`
    notes: list[str]
    original: Config

    @property
    def searches(self) -> list[Search]:
        return self.config.searches

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Only the lists that were narrowed differ from the original file."""
        self.config.write(path, overwrite=overwrite)

    def changes(self, block: int) -> dict[str, tuple[list[Any], list[Any]]]:
        """Each list or group that was narrowed, before and after."""
        before, after = (genes(config.search(block).space) for config in (self.original, self.config))
        return {name: (values, after[name]) for name, values in before.items() if values != after.get(name, values)}

    def verdicts(self, block: int) -> list[str]:
        """What is known of the regret on the measured sizes, and what is estimated for others."""
        rows = self.regrets[self.regrets["block"] == block]
        if rows.empty:
            return []
        regret, held_out = rows["regret"], rows["held_out_regret"].dropna()
        known = (
            f"On the {counted(len(rows), 'measured size')} the regret is at most {regret.max():.2%}, and "
            f"{regret.mean():.2%} on average. That holds for these sizes and these timings alone."
        )
        if held_out.empty:
            return [known, "One size gives no estimate for other sizes."]
        estimate = (
            f"For other sizes like them, expect about {held_out.mean():.2%}. That is the average when each size is "
            f"left out and the config is narrowed without it; the worst was {held_out.max():.2%}."
        )
        return [known, estimate]

    def summary(self, rows: int = _LISTED) -> str:
        lines = [line for search in self.searches for line in (*self._block_lines(search, rows), "")]
        return "\n".join(map(printable, [*lines, *self.notes])).rstrip()

    def __repr__(self) -> str:
        return self.summary()

    def _block_lines(self, search: Search, most: int) -> Iterator[str]:
        block = search.number
        before, after, optimal = self.combinations.loc[block, ["before", "after", "optimal"]]
        rows = self.regrets[self.regrets["block"] == block]
        title = f"Block {block} ({search.kind.dtype} {search.kind.trans}, line {search.line})"
        if rows.empty:
            yield f"{title} has no results, and keeps its {counted(before, 'combination')}."
            return
        proof = "no fewer will do" if optimal else "the fewest that were found"
        yield f"{title}: {counted(before, 'combination')} before, {after:,} after ({proof})."
        for name, (old, new) in self.changes(block).items():
            short = name in search.space.parameters and len(str(old)) <= 60
            yield f"  {name}: {old} -> {new}" if short else f"  {name}: {len(new):,} of {len(old):,} stay"
        yield ""
        rows = rows.assign(size=labels(rows)).nlargest(most, "regret", keep="first").sort_index()
        width = max(map(len, ["size", *rows["size"]]))
        yield f"  {'size':{width}}  regret  left out"
        for size, regret, held_out in rows[["size", "regret", "held_out_regret"]].itertuples(index=False):
            yield f"  {size:{width}}  {regret:6.2%}  {'' if np.isnan(held_out) else f'{held_out:8.2%}'}".rstrip()
        if hidden := (self.regrets["block"] == block).sum() - len(rows):
            yield f"  and {hidden:,} more, with no larger regret"
        yield ""
        yield from self.verdicts(block)
        edges = self.edges[self.edges["block"] == block]
        if len(edges):
            yield from ("", "Winners at the edge of their list:")
        for edge in edges.itertuples():
            gain = "" if np.isnan(edge.gain) else f", by up to {edge.gain:.1%}"
            wins = f"{edge.value} ({edge.edge}) wins {counted(edge.sizes, 'size')}{gain}"
            yield f"  {edge.parameter} {wins}. Try {' and '.join(map(str, edge.try_next))}."


def narrow(config: Config | PathLike, table: Any, regret: float = 0.02) -> Narrowed:
    """Shorten a Tensile config's lists as far as keeps every measured size within `regret` of its best GFLOPS.

    `table` is a results table, a study, or whatever `read_bench` takes. Each block is narrowed by its own results,
    and one that has none stays as it is.
    """
    regret = checked_share("regret", regret)
    original = config = as_config(config)
    table = _joined(table, config)
    counts, regrets, edges, notes = [], [], [], list(table.attrs.get("warnings", ()))
    for search in original.searches:
        optimal = False
        if sweep := _Sweep.of(search, table, regret):
            chosen, optimal = sweep.choose(np.ones(len(sweep.scores.problems), bool), _ALLOWANCE)
            config = config.with_space(search.number, sweep.space_of(chosen))
            regrets.append(sweep.regrets(chosen))
            edges += [(search.number, *edge) for edge in edges_of(search, sweep.scores, sweep.candidates, sweep.inside)]
            notes += [f"Block {search.number}: {note}" for note in sweep.notes()]
        counts.append((search.number, search.space.size, config.searches[search.number].space.size, optimal))
    if not regrets:
        reason = "".join(f" {note}" for note in notes[:1])
        raise InputError(f"No valid timing in the table is of a solution of {original.source}.{reason}")
    return Narrowed(
        config,
        pd.DataFrame(counts, columns=["block", "before", "after", "optimal"]),
        pd.concat(regrets, ignore_index=True),
        pd.DataFrame(edges, columns=["block", *Edge._fields]),
        notes,
        original,
    )


def _joined(source: Any, config: Config) -> pd.DataFrame:
    if hasattr(source, "results") and not isinstance(source, pd.DataFrame):  # a study, which may know its block
        source = source.results if source.block is None else source.results.assign(**{CONFIG_BLOCK: source.block})
    table = checked(source) if isinstance(source, pd.DataFrame) else read_bench(source, config=config)
    return with_blocks(table, config.searches)


class _Sweep:
    """One block's results. Rows that are of no block count too, since one of them may be a size's true best."""

    def __init__(self, search: Search, scores: Scores, regret: float) -> None:
        self.search, self.scores, self.regret = search, scores, regret
        rows = scores.table.iloc[scores.row].filter([CONFIG_BLOCK, "solution", *search.space.genes.values])
        self.solution = codes(rows, rows.columns)
        records = records_of(rows.iloc[first_of(self.solution)])
        candidates = [listed_values(record, search.space) for record in records]
        needs = [_needs(search, record, candidate) for record, candidate in zip(records, candidates, strict=True)]
        self.candidates = [candidates[number] for number in self.solution]
        self.inside = np.array([need is not None for need in needs], bool)[self.solution]
        lengths = search.space.genes.lengths
        self.lists = Lists(lengths, [need or [()] * len(lengths) for need in needs])
        leaders = scores.leaders(self.inside)
        self.sizes = np.flatnonzero(leaders >= 0)
        self.good = self.inside & (1 - scores.relative <= regret + 1e-12)
        self.good[leaders[self.sizes]] = True  # where nothing in the lists is good enough, their best must stay

    @classmethod
    def of(cls, search: Search, table: pd.DataFrame, regret: float) -> "_Sweep | None":
        own = table[CONFIG_BLOCK].isin([search.number])
        if not own.any() or not len((scores := score(table[own | table[CONFIG_BLOCK].isna()])).row):
            return None
        sweep = cls(search, scores, regret)
        return sweep if len(sweep.sizes) else None

    def choose(self, sizes: Flags, allowance: int) -> tuple[Flags, bool]:
        scores = self.scores
        entries = self.good & sizes[scores.problem]
        return shortest(
            self.lists, scores.problem[entries], self.solution[entries], scores.relative[entries], allowance
        )

    def served(self, chosen: Flags) -> Ints:
        """Each problem's fastest entry within the chosen lists, or -1."""
        return self.scores.leaders(self.inside & self.lists.holds(chosen)[self.solution])

    def regret_at(self, entries: Ints) -> Floats:
        return np.where(entries >= 0, 1 - self.scores.relative[entries], 1.0)

    def held_out(self) -> Floats:
        """Each size's regret under lists that were chosen without it. Many sizes are left out several at a time."""
        scores = self.scores
        # One size on two devices, or with two kinds of bias, must not stand in for itself.
        shape = codes(scores.problems.iloc[self.sizes], [name for name in _SHAPE if name in scores.problems])
        folds = min(int(shape.max()) + 1, _MOST_FOLDS)
        fold, regrets = np.full(len(scores.problems), -1), np.full(len(scores.problems), np.nan)
        fold[self.sizes] = np.random.default_rng(0).permutation(shape.max() + 1)[shape] % folds
        for number in range(folds if folds > 1 else 0):
            chosen, _ = self.choose(fold != number, _ALLOWANCE // folds)
            regrets[fold == number] = self.regret_at(self.served(chosen))[fold == number]
        return regrets[self.sizes]

    def regrets(self, chosen: Flags) -> pd.DataFrame:
        scores, served = self.scores, self.served(chosen)[self.sizes]
        result = scores.problems.iloc[self.sizes].reset_index(drop=True)
        result.insert(0, "block", self.search.number)
        for prefix, entries in ("", served), ("best_", scores.winner[self.sizes]):
            for name in ("solution", "gflops"):
                result[prefix + name] = scores.column(name, entries)
        return result.assign(regret=self.regret_at(served), held_out_regret=self.held_out())

    def space_of(self, chosen: Flags) -> SearchSpace:
        space, offsets = self.search.space, self.lists.offsets
        lists = genes(space)
        for number, (name, choices) in enumerate(zip(space.genes.names, space.genes.choices, strict=True)):
            places = np.flatnonzero(chosen[offsets[number] : offsets[number + 1]]).tolist() or [0]
            kept = [choices[place] for place in places]
            lists[name] = [choice[name] for choice in kept] if name in space.parameters else kept
        groups = [lists[f"group_{number}"] for number in range(len(space.groups))]
        return SearchSpace({name: lists[name] for name in space.parameters}, groups=groups)

    def notes(self) -> Iterator[str]:
        scores, space = self.scores, self.search.space
        if beaten := int((self.regret_at(scores.leaders(self.inside))[self.sizes] > self.regret + 1e-12).sum()):
            yield (
                f"on {counted(beaten, 'size')} nothing in the config comes within {self.regret:.2%} of a solution that "
                "the table has and the config lacks. The config's own best stays, and the regret is the true one."
            )
        stated = {name for each in {id(each): each for each in self.candidates}.values() for name in each}
        if silent := [name for name in space.parameters if name in space.genes.names and name not in stated]:
            yield f"the results do not give {', '.join(silent)}, so all their values stay."
        measured = set(scores.problems.iloc[self.sizes].reindex(columns=list(_SHAPE)).itertuples(index=False))
        asked = {(problem.m, problem.n, problem.k, problem.batch) for problem in self.search.problems}
        if missing := len(asked - measured):
            yield f"{missing:,} of its {counted(len(asked), 'size')} had no valid timing, so their regret is not known."


def _needs(search: Search, record: dict[str, Any], candidate: Candidate) -> Sequence[tuple[int, ...]] | None:
    """The choices of each gene that must stay for a solution to be built again. None if the lists do not hold it."""
    space = search.space
    if CONFIG_BLOCK not in record:
        return None
    if record.get("solution") in search.custom_kernels:
        return [()] * len(space.genes.names)
    if (genome := space.genes.encode(candidate)) is not None:
        return [(choice,) for choice in genome]
    if any(value not in map(freeze, space.genes.values[name]) for name, value in candidate.items()):
        return None
    needs = []
    for number, (name, choices) in enumerate(zip(space.genes.names, space.genes.choices, strict=True)):
        later = space.groups if name in space.parameters else space.genes.choices[number + 1 :]
        known = candidate.keys() - {each for group in later for entry in group for each in entry}
        agree = (all(candidate[each] == value for each, value in key(choice) if each in known) for choice in choices)
        needs.append(tuple(place for place, agrees in enumerate(agree) if agrees))
    return needs if all(needs) else None
