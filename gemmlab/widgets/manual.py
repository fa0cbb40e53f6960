"""The manual as a view shows it. Python sends each page, so it needs no network and no file near the notebook."""

import base64
import re
from functools import cache
from typing import Any, NamedTuple

import mistune
from markupsafe import Markup

from gemmlab.errors import InputError
from gemmlab.files import shipped
from gemmlab.widgets.markup import h, join, menu

# Where each tab is described.
TOPICS = {
    "Fork parameters": "parameters.md",
    "Parameters": "parameters.md",
    "Tiles": "widgets.md#forkeditor",
    "Generations": "widgets.md#generationstepper",
    "Fronts": "widgets.md#paretoexplorer",
    "Best kernels": "widgets.md#paretoexplorer",
    "Winners": "widgets.md#benchexplorer",
    "Comparison": "widgets.md#benchexplorer",
    "Baseline": "analysis.md#baselines",
    "File": "formats.md",
    "Changes": "tensilelite.md#open",
    "Narrow": "tensilelite.md#narrow",
    "Why": "explain.md",
    "Assembly": "widgets.md#assemblyinspector",
    "Main loop": "widgets.md#assemblyinspector",
    "Timeline": "widgets.md#assemblyinspector",
}


class Page(NamedTuple):
    """A page of the manual, and the heading at which it opens."""

    html: str
    anchor: str


def anchor_of(heading: str) -> str:
    """As GitHub forms it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


@cache
def titles() -> dict[str, str]:
    pages = {path.name: path.read_text("utf-8").partition("\n")[0] for path in shipped("docs").glob("*.md")}
    return {name: line.removeprefix("# ") for name, line in sorted(pages.items(), key=lambda page: page[1])}


def page_at(address: str) -> Page:
    """`address` is as in a link of the manual: a file's name, perhaps followed by # and a heading."""
    name, _, anchor = address.partition("#")
    if name not in titles():
        raise InputError(f"The manual has no page {name!r}. It has {', '.join(titles())}.")
    render = mistune.create_markdown(renderer=_Renderer(name), plugins=["table"])
    text = Markup(render((shipped("docs") / name).read_text("utf-8")))
    bar = h("div.bar", menu("Page", titles(), name), h("button.end", "Close", data_closes=True))
    return Page(join(bar, h("article", text, tabindex=0)), anchor)


class _Renderer(mistune.HTMLRenderer):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        return str(h(f"h{level}", Markup(text), data_anchor=anchor_of(Markup(text).striptags())))

    def link(self, text: str, url: str, title: str | None = None) -> str:
        """A link to the source code has nothing to open, and stays text."""
        address = self.name + url if url.startswith("#") else url
        if address.partition("#")[0] in titles():
            return str(h("a", Markup(text), data_manual=address, role="link", tabindex=0))
        return str(h("a", Markup(text), href=url, target="_blank")) if url.startswith("https:") else text

    def image(self, text: str, url: str, title: str | None = None) -> str:
        picture = base64.b64encode((shipped("docs") / url).read_bytes()).decode()
        return super().image(text, f"data:image/png;base64,{picture}")
