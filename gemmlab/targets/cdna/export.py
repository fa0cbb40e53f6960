"""An AMD export: each kernel's folder, and a Tensile tuning config that confirms the model's choices on hardware."""

from collections.abc import Sequence
from typing import Any

from gemmlab.formats.problem_lists import write_problem_sizes
from gemmlab.formats.safe_yaml import dump_yaml, load_yaml
from gemmlab.formats.tensile.space import write_space
from gemmlab.kernels.cdna.plan import FORKS
from gemmlab.search.genes import Candidate, key, plain
from gemmlab.search.space import SearchSpace
from gemmlab.targets.export import Export, ExportedKernel, kernel_folders, remark

TENSILE_CONFIG = "tensile.yaml"
# Fork parameters of ours that Tensile takes from its environment at launch, and would refuse in a config.
AT_LAUNCH = {
    "StreamKGrid": "TENSILE_STREAMK_FIXED_GRID",
    "StreamKFullTiles": "TENSILE_STREAMK_FULL_TILES",
    "StreamKSplit": "TENSILE_STREAMK_SPLIT",
    "StreamKHybridMode": "TENSILE_STREAMK5_FORCE_MODE",
}
SETTINGS = {"KernelTime": True, "NumWarmups": 10, "EnqueuesPerSync": 20, "CSVExportWinner": True}
DEFAULT_WORKSPACE = 128 << 20
HEADING = """\
# gemmlab's winners as a Tensile tuning config: a block for each candidate, with the sizes that it serves.
# Tensile writes its own kernels for these parameters, so this times the choice and not gemmlab's assembly.
# To see whether another choice is faster, add values to the lists.
# Stream-K's launch settings are not fork parameters in Tensile: set any that a size lists in the environment.
#
"""


def with_tensile_config(exported: Sequence[ExportedKernel], prefix: str | None, arch: str) -> Export:
    files, manifest = kernel_folders(exported, prefix)
    files[TENSILE_CONFIG] = _config(exported, arch).encode()
    return Export(files, {"tensile_config": TENSILE_CONFIG} | manifest)


def _config(exported: Sequence[ExportedKernel], arch: str) -> str:
    blocks: dict[Any, list[ExportedKernel]] = {}
    for each in exported:
        blocks.setdefault(key(_forks(each)), []).append(each)
    groups = []
    for served in blocks.values():
        space = SearchSpace({name: [value] for name, value in _forks(served[0]).items()})
        sizes = load_yaml(write_problem_sizes([each.problem for each in served]))["BenchmarkProblems"]
        groups += [[kind, write_space(block, space)] for kind, block in sizes]
    workspace = max(DEFAULT_WORKSPACE, *(each.kernel.plan.workspace_bytes for each in exported))
    reads_c = all(each.problem.beta for each in exported)  # one setting serves the whole file: 0 is zero, and 1 is one
    document = {
        "GlobalParameters": SETTINGS | {"DataInitTypeBeta": int(reads_c), "MaxWorkspaceSize": workspace},
        "BenchmarkProblems": groups,
        "LibraryLogic": {"ArchitectureName": arch, "LibraryType": "Equality"},
    }
    notes = (remark("  ".join([f"{each.problem}: {each.speed}", *_environment(each)])) for each in exported)
    return HEADING + "".join(f"# {note}\n" for note in notes) + dump_yaml(document)


def _forks(each: ExportedKernel) -> Candidate:
    """[] means no matrix instruction to Tensile, so ours is spelt out. It refuses split-K beside Stream-K."""
    kernel = each.kernel
    values = {name: value for name, value in kernel.candidate.items() if name not in AT_LAUNCH}
    del values["DebugPersistentKernelLoopForever"]
    values |= {"MatrixInstruction": kernel.plan.matrix_instruction} | ({"GlobalSplitU": 1} if values["StreamK"] else {})
    return plain(values, "candidate")


def _environment(each: ExportedKernel) -> list[str]:
    values = each.kernel.candidate
    return [f"{variable}={values[name]}" for name, variable in AT_LAUNCH.items() if FORKS[name].shapes(values)]
