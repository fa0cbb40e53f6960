from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmlab.kernels.forks import complete, declare
from gemmlab.kernels.schedule import SCHEDULE_FORKS, Item, Schedule


def schedule(tiles, iterations, units, **values):
    return Schedule.of(tiles, iterations, complete(declare(SCHEDULE_FORKS), values), units)


schedules = st.builds(
    schedule,
    st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(1, 2)),
    st.integers(0, 9),
    st.integers(1, 20),
    StreamK=st.integers(0, 5),
    StreamKFullTiles=st.integers(-1, 2),
    StreamKSplit=st.integers(1, 5),
    StreamKHybridMode=st.integers(0, 1),
    GlobalSplitU=st.integers(1, 5),
    WorkGroupMapping=st.integers(1, 8),
)


@given(schedules)
@settings(max_examples=400)
def test_every_iteration_of_every_tile_is_run_once(s):
    ran = Counter((item.tile, i) for item in s.items() for i in range(item.begin, item.end))
    assert ran == Counter((tile, i) for tile in range(s.tiles) for i in range(s.iterations))
    assert all(item.begin < item.end for item in s.items())


@given(schedules)
@settings(max_examples=400)
def test_each_partial_item_has_its_own_slot_and_its_owner_waits_for_exactly_those(s):
    items = s.items()
    slots = [item.slot for item in items if item.slot is not None]
    assert len(set(slots)) == len(slots) and all(0 <= slot < s.slots for slot in slots)
    if s.mode and not s.dynamic:
        for owner in (item for item in items if item.begin == 0):
            assert list(owner.adds) == [item.slot for item in items if item.tile == owner.tile and item.begin]
            assert all(peer > owner.worker for peer in owner.adds)


@given(schedules)
def test_the_tile_walk_visits_each_place_once(s):
    places = {(m, n, b) for m in range(s.tiles_m) for n in range(s.tiles_n) for b in range(s.batch)}
    assert {s.coordinates(tile) for tile in range(s.tiles)} == places


@pytest.mark.parametrize(
    ("mode", "bounds"), [(1, [0, 13, 26, 39, 50]), (2, [0, 8, 16, 23, 30]), (3, [20, 28, 36, 43, 50])]
)
def test_shares_are_tensiles(mode, bounds):
    s = schedule((10, 1, 1), 5, 4, StreamK=mode)
    assert [s.share_begin(worker) for worker in range(5)] == bounds


def test_three_tiles_on_two_workers():
    assert schedule((3, 1, 1), 4, 2, StreamK=1).items() == [
        Item(0, 0, 0, 4),
        Item(0, 1, 0, 2, adds=(1,)),
        Item(1, 1, 2, 4, slot=1),
        Item(1, 2, 0, 4),
    ]
