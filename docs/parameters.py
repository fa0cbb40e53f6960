"""Print parameters.md from the writers' declarations: python docs/parameters.py > docs/parameters.md"""

import sys
from collections.abc import Iterable, Iterator

import gemmlab as gl
from gemmlab.kernels.cdna.plan import InstructionFork
from gemmlab.kernels.forks import Fork, Rule
from gemmlab.kernels.schedule import SCHEDULE_FORKS, SCHEDULE_RULES

TARGETS = {
    "avx2, avx512 and neon": "avx512",
    "sm_90a": "sm_90a",
    "sm_80": "sm_80",
    "gfx90a, gfx942 and gfx950": "gfx942",
}
INTRODUCTION = """# Fork parameters and rules

`docs/parameters.py` writes this page from the declarations that the writers use. A candidate may leave any parameter
out, which then has its default. The short names are those in solution names. The [glossary](glossary.md#kernels)
explains tiles, workers and the other terms."""


def section(title: str, forks: Iterable[Fork], rules: Iterable[Rule]) -> Iterator[str]:
    yield f"\n## {title}\n\n| Parameter | Short | Default | Accepts | Meaning |\n|---|---|---|---|---|"
    for fork in forks:
        default = list(fork.default) if isinstance(fork, InstructionFork) else fork.default
        yield f"| `{fork.name}` | {fork.abbreviation} | {default} | {accepted(fork)} | {fork.meaning} |"
    yield "\n| Rule | Why |\n|---|---|"
    yield from (f"| {rule.name} | {rule.reason} |" for rule in rules)


def accepted(fork: Fork) -> str:
    if isinstance(fork, InstructionFork):
        return "nine numbers"
    if fork.accepts is None:
        return ", ".join(map(str, fork.values))
    last = "up" if fork.accepts[-1] > 1e9 else f"to {fork.accepts[-1]}"
    return f"{fork.accepts[0]} {last}" + f" in steps of {fork.accepts.step}" * (fork.accepts.step > 1)


def page() -> Iterator[str]:
    yield INTRODUCTION
    yield from section("Every target", SCHEDULE_FORKS, SCHEDULE_RULES)
    for title, name in TARGETS.items():
        target = gl.target(name)
        forks = [fork for fork in target.forks.values() if fork not in SCHEDULE_FORKS]
        yield from section(title, forks, [rule for rule in target.rules if rule not in SCHEDULE_RULES])


if __name__ == "__main__":
    sys.stdout.buffer.write("".join(f"{part}\n" for part in page()).encode())
