"""An AMD export: each kernel's folder, and a Tensile tuning config that confirms the model's choices on hardware."""

from collections.abc import Sequence
from typing import Any

from gemmlab.errors import InputError, warn_caller
from gemmlab.formats.safe_yaml import dump_yaml
from gemmlab.formats.tensile import blocks
from gemmlab.formats.tensile.releases import Release
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.plan import FORKS
from gemmlab.search.genes import key
from gemmlab.targets.cdna.translation import AT_LAUNCH, Translation, translate
from gemmlab.targets.export import Export, ExportedKernel, kernel_folders, remark

TENSILE_CONFIG = "tensile.yaml"
SETTINGS = blocks.TIMING | {"CSVExportWinner": True, "KeepBuildTmp": True}
DEFAULT_WORKSPACE = 128 << 20
INEXPRESSIBLE = {
    "swiglu": "swiglu, as each of its results comes from one sum",
    "gelu_erf": "gelu_erf, only the tanh form. Tune the layer with gelu to time much the same kernel",
}
HEADING = """\
# gemmlab's winners as a tuning config for {release}: a block for each candidate, with its sizes.
# Tensile writes its own kernels for these parameters, so this times the choice and not gemmlab's assembly.
# To see whether another choice is faster, add values to the lists.
# Stream-K's launch settings are not fork parameters in Tensile: set any that a size lists in the environment.
#
"""
Translated = Sequence[tuple[ExportedKernel, Translation]]


def with_tensile_config(exported: Sequence[ExportedKernel], prefix: str | None, arch: str, release: Release) -> Export:
    if arch in release.lacks:
        raise InputError(f"{release.title} does not know {arch}. Name a later release, or none.")
    files, manifest = kernel_folders(exported, prefix)
    translated = [(each, _translation(each, release)) for each in exported]
    files[TENSILE_CONFIG] = (_heading(translated, release) + dump_yaml(_document(translated, arch, release))).encode()
    for record, (_, translation) in zip(manifest["kernels"], translated, strict=True):
        forks = None if translation.obstacle else translation.forks
        record["tensile"] = {"candidate": forks, "changes": translation.changes, "left_out": translation.obstacle}
    if lost := [(each, translation) for each, translation in translated if translation.obstacle]:
        warn_caller(
            f"{TENSILE_CONFIG} leaves out {len(lost):,} of {len(exported):,} sizes, whose kernels Tensile would not "
            f"build. Its heading gives each reason. For {lost[0][0].problem}: {lost[0][1].obstacle}."
        )
    return Export(files, {"tensile_config": TENSILE_CONFIG} | manifest)


def _translation(each: ExportedKernel, release: Release) -> Translation:
    translation = translate(each.kernel.plan, each.kernel.candidate, release)
    if missing := blocks.obstacle(translation.problem, release):
        translation.obstacle = f"{release.title} has no {INEXPRESSIBLE.get(missing, missing)}"
    return translation


def _document(translated: Translated, arch: str, release: Release) -> dict[str, Any]:
    """A block with no solution would end the whole run, so a candidate that Tensile would not build gets none."""
    searches: dict[Any, tuple[blocks.Forks, list[Problem]]] = {}
    for _, translation in translated:
        if not translation.obstacle:
            forks = [{name: [value]} for name, value in translation.forks.items()]
            searches.setdefault(key(translation.forks), (forks, []))[1].append(translation.problem)
    workspace = max(DEFAULT_WORKSPACE, *(each.kernel.plan.workspace_bytes for each, _ in translated))
    reads_c = all(each.problem.beta for each, _ in translated)  # one setting serves the file: 0 is zero, and 1 is one
    document: dict[str, Any] = {
        "GlobalParameters": SETTINGS | {"DataInitTypeBeta": int(reads_c), "MaxWorkspaceSize": workspace}
    }
    if searches:
        document["BenchmarkProblems"] = blocks.benchmark_problems(searches.values(), release)
        document["LibraryLogic"] = {"ArchitectureName": arch, "LibraryType": "Equality"}
    return document


def _heading(translated: Translated, release: Release) -> str:
    lines = []
    for each, translation in translated:
        if translation.obstacle:
            lines += [f"{each.problem}: {each.speed}", f"  Left out: {translation.obstacle}."]
        else:
            lines.append("  ".join([f"{each.problem}: {each.speed}", *_environment(each, translation)]))
            lines += [f"  {change}" for change in translation.changes]
    return HEADING.format(release=release.title) + "".join(f"# {remark(line)}\n" for line in lines)


def _environment(each: ExportedKernel, translation: Translation) -> list[str]:
    """Only the settings that matter both in our mode of Stream-K and in the one that was written."""
    ours = each.kernel.candidate
    written = ours | {"StreamK": translation.forks["StreamK"]}
    shaping = [name for name in AT_LAUNCH if FORKS[name].shapes(ours) and FORKS[name].shapes(written)]
    return [f"{AT_LAUNCH[name]}={ours[name]}" for name in shaping]
