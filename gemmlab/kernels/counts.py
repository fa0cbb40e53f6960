"""The numbers of a schedule that depend on n: constants, or where n is a launch argument, variables."""

from typing import NamedTuple, Self

from gemmlab.kernels.scalars import Scalars, Value
from gemmlab.kernels.schedule import Schedule


class Counts(NamedTuple):
    """A count that is the constant 0 lets the writer leave code out. A variable may turn out to be 0 too."""

    tiles_n: Value
    iterations: Value  # of all the tiles
    shared_tiles: Value = 0
    first_shared_tile: Value = 0
    first_shared_iteration: Value = 0
    share_length: Value = 0
    longer_shares: Value = 0
    whole_tiles: Value = 0  # among the tickets
    tickets: Value = 0
    last_draw: Value = 0  # every worker draws one ticket past the end

    @classmethod
    def of(cls, ops: Scalars, s: Schedule) -> Self:
        """With `any_n` this writes `Schedule`'s arithmetic in assembly, from the variable `tiles_n`."""
        if not s.any_n:
            static = s.shared_tiles, s.first_shared_tile, s.first_shared_tile * s.iterations, *s.share_length
            tickets = s.tiles - s.split_tiles, s.tickets, s.tickets + s.grid - 1
            return cls(s.tiles_n, s.tiles * s.iterations, *static, *tickets)
        tiles_n, tiles, iterations = map(ops.variable, ("tiles_n", "all_tiles", "all_iterations"))
        with ops.code.section("Schedule", "It follows from n, which the launch gives.", ("StreamK",)):
            ops.compute(tiles, tiles_n, "*", s.tiles_m)
            if not s.mode:
                return cls(tiles_n, 0, whole_tiles=tiles if s.split == 1 else 0)
            ops.compute(iterations, tiles, "*", s.iterations)
            counts = cls(tiles_n, iterations)
            counts = counts._with_shares(ops, s, tiles) if s.has_static else counts
            return counts._with_tickets(ops, s, tiles) if s.mode >= 4 else counts

    def _with_shares(self, ops: Scalars, s: Schedule, tiles: str) -> Self:
        if s.mode > 1 and s.full_tiles < 0:  # nothing is shared
            return (
                self if s.mode == 2 else self._replace(first_shared_tile=tiles, first_shared_iteration=self.iterations)
            )
        shared, length, longer = map(ops.variable, ("shared_tiles", "share_length", "longer_shares"))
        if s.mode == 1:
            ops.compute(length, self.iterations, "+", s.grid - 1)
            ops.compute(length, length, "/", s.grid, "equal shares, but for the last")
            return self._replace(shared_tiles=tiles, share_length=length)
        ops.compute(shared, tiles, "%", s.grid, "the last partial wave")
        ops.compute(shared, shared, "+", s.full_tiles * s.grid)
        ops.compute(shared, shared, "min", tiles)
        ops.compute(longer, shared, "*", s.iterations)
        ops.divide(length, longer, longer, s.grid)
        counts = self._replace(shared_tiles=shared, share_length=length, longer_shares=longer)
        if s.mode == 2:
            return counts
        first, first_iteration = map(ops.variable, ("first_shared_tile", "first_shared_iteration"))
        ops.compute(first, tiles, "-", shared)
        ops.compute(first_iteration, first, "*", s.iterations)
        return counts._replace(first_shared_tile=first, first_shared_iteration=first_iteration)

    def _with_tickets(self, ops: Scalars, s: Schedule, tiles: str) -> Self:
        whole, tickets, last = map(ops.variable, ("whole_tiles", "tickets", "last_draw"))
        ops.compute(tickets, tiles, "%", s.grid if s.split > 1 else 1, "the tiles that are split")
        ops.compute(whole, tiles, "-", tickets)
        ops.compute(tickets, tickets, "*", s.split)
        ops.compute(tickets, tickets, "+", whole)
        ops.compute(last, tickets, "+", s.grid - 1)
        return self._replace(whole_tiles=whole, tickets=tickets, last_draw=last)
