import pytest

import gemmlab as gl
from gemmlab.errors import InputError, KernelError

TARGETS = {
    "avx2": ("f32", {"MacroTile0": 64, "DepthU": 64}),
    "avx512": ("f64", {"MacroTile0": 64, "DepthU": 64}),
    "sm_80": ("f16", {}),
    "sm_90a": ("bf16", {}),
}


@pytest.fixture(params=TARGETS)
def write(request):
    dtype, base = TARGETS[request.param]
    target, problem = gl.target(request.param), gl.Problem(520, 300, 1000, dtype=dtype)

    def write(**values):
        return target.kernel(problem, base | {"StreamKGrid": 4} | values)

    write.target, write.problem = target, problem
    return write


@pytest.mark.parametrize("mode", range(6))
def test_each_mode_has_its_own_close(write, mode):
    source = write(StreamK=mode).source
    assert ("PersistentLoopStart:" in source) == ("SK_CloseLoop:" in source) == (mode > 0)
    assert ("static close" in source) == (mode in (1, 2, 3, 5))
    assert ("dynamic close" in source) == (mode in (4, 5))


def test_the_loop_forever_form_can_be_read_but_not_launched(write):
    kernel = write(StreamK=3, DebugPersistentKernelLoopForever=1)
    assert kernel.listing.find("Loop forever")
    with pytest.raises(KernelError, match="never end"):
        kernel.trace()


def test_lines_name_only_the_targets_own_fork_parameters(write):
    def named(section):
        for item in section.items:
            yield from item.forks
            yield from named(item) if hasattr(item, "items") else ()

    forks = {
        fork
        for start in write.target.starts(write.problem)[:8]
        for fork in named(write(**start | {"StreamKGrid": 0}).listing)
    }
    assert {"DepthU", "MacroTile0"} <= forks <= set(write.target.forks)


def test_candidates_with_one_identity_have_one_text(write):
    target, problem = write.target, write.problem
    base = target.starts(problem)[0]
    neighbours = [base | {name: value} for name, fork in target.forks.items() for value in fork.values[:3]]
    groups = {}
    for candidate in neighbours:
        if not target.rejections(problem, candidate):
            groups.setdefault(target.identity(problem, candidate), []).append(candidate)
    twins = max(groups.values(), key=lambda group: len(set(map(str, group))))
    assert len(groups) > 10 and len(set(map(str, twins))) > 1
    assert len({target.kernel(problem, twin).source for twin in twins}) == 1


def test_a_bad_parameter_is_named(write):
    with pytest.raises(InputError, match="Did you mean 'DepthU'"):
        write(Depthu=8)
    with pytest.raises(InputError, match="StreamK is 6, and must be one of 0, 1, 2, 3, 4, 5"):
        write(StreamK=6)
    with pytest.raises(InputError, match="MacroTile1 is '8; ret'"):
        write(MacroTile1="8; ret")
