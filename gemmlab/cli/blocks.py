"""What the arguments of `gemmlab tune` ask for: sizes, a Tensile config, or a workload."""

import os
import re
from typing import TYPE_CHECKING

from gemmlab.cli.options import problem_on
from gemmlab.cli.terminal import note
from gemmlab.errors import InputError
from gemmlab.files import open_text

if TYPE_CHECKING:
    from gemmlab.gemm.workload import Workload
    from gemmlab.study.config import TuningBlock
    from gemmlab.targets.base import Target

# Even with this key misspelt, a config goes to the reader that can say so.
_CONFIG = re.compile(r"""(^|[{,])\s*["']?(Bench\w*Prob\w*|GlobalParameters|ForkParameters)["']?\s*:""", re.M | re.I)


def blocks_named(
    words: tuple[str, ...], target: "Target", fields: dict[str, str]
) -> "tuple[list[TuningBlock], Workload | None]":
    """The blocks, and the workload if the words name one. `fields` holds the type and transposes that were given."""
    from gemmlab.formats.definitions import read_workload
    from gemmlab.formats.tensile.config import read_config
    from gemmlab.study import config as configs

    if all(re.fullmatch(r"\d[^./]*", word) and not os.path.isfile(word) for word in words):
        return [configs.TuningBlock("", [problem_on(target, word, fields) for word in words])], None
    if len(words) > 1:
        raise InputError("Give either sizes, such as 512x384x1024, or one file.")
    is_config = _is_config(path := words[0])
    for name in fields:
        if is_config or name != "dtype":
            raise InputError(f"{path} gives its own {name}, so it takes no --{name}.")
    if is_config:
        config, workload = read_config(path), None
        blocks, left_out = configs.blocks_of(config, target), configs.left_out(config, target)
    else:
        workload = read_workload(path, dtype=fields.get("dtype"))
        problems = workload.problems
        blocks, left_out = [configs.accepted("", problems, target)], {"epilogue features": configs.epilogues(problems)}
    for kind, names in left_out.items():
        if names:
            note(f"Left out, as {target.name} does not implement these {kind}: {', '.join(names)}")
    return blocks, workload


def _is_config(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open_text(path) as stream:
        return bool(_CONFIG.search(stream.read(1 << 16)))
