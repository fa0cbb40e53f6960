"""Builders of HTML and SVG that escape all text, and the controls that every view uses."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from markupsafe import Markup, escape

from gemmlab.text import clipped, shown


def join(*parts: Any) -> Markup:
    return Markup("".join(map(_text, parts)))


def _text(part: Any) -> str:
    if isinstance(part, Markup):
        return part
    if isinstance(part, str) or not isinstance(part, Iterable):
        return "" if part is None or part is False else escape(str(part))
    return "".join(map(_text, part))


def h(tag: str, /, *children: Any, do: tuple[Any, ...] | None = None, tip: str | None = None, **attrs: Any) -> Markup:
    """An element. The tag may carry classes, as in "div.row". `do` is an action's name and its first arguments."""
    (name, classes), action = _parsed(tag), json.dumps(do) if do else None
    opening = f"<{name}{_attributes(attrs)}{classes}{_attributes({'data_do': action, 'data_tip': tip})}>"
    return Markup(opening if name == "input" else f"{opening}{_text(children)}</{name}>")


@lru_cache(maxsize=1024)
def _parsed(tag: str) -> tuple[str, str]:
    """The element's name and its class attribute. A chart has thousands of elements, and few kinds of them."""
    name, *classes = tag.split(".")
    return name, _attributes({"class": " ".join(filter(None, classes)) or None})


def _attributes(attrs: dict[str, Any]) -> str:
    text = ""
    for key, value in attrs.items():
        if value is not None and value is not False:
            text += f' {key.replace("_", "-")}="{round(value, 3) if isinstance(value, float) else escape(str(value))}"'
    return text


def slot(name: str, classes: str = "") -> Markup:
    """The place of a pane."""
    return h(f"div.{classes}", data_pane=name)


def page(name: str, *children: Any, kind: str = "") -> Markup:
    """What one tab shows. A page of the kind "detail" stands beside the others, and a "later" one's tab comes last."""
    return h(f"section.page.{kind}", children, data_page=name, role="tabpanel", aria_label=name)


def button(text: Any, *do: Any, on: bool | None = None, kind: str = "", disabled: bool = False, **attrs: Any) -> Markup:
    """A disabled button can still hold the focus, which the keyboard would otherwise lose after each Step."""
    pressed = None if on is None else str(on).lower()
    return h(f"button.{kind}", text, do=do or None, aria_pressed=pressed, aria_disabled=disabled and "true", **attrs)


def table_button(what: str, *do: Any) -> Markup:
    """Downloads what an action returns, which is `Download.of_table(...)`."""
    return button("CSV", *do, kind="download", aria_label=f"Download {what} as CSV", tip=f"Download {what}")


def figure_button(name: str) -> Markup:
    """Downloads the view's element that has `data_figure=name`, as the file name.png."""
    label = f"Download the {name} figure"
    return button("PNG", kind="download", data_draws=name, aria_label=f"{label} as PNG", tip=label)


def menu(label: str, options: Mapping[Any, str] | Iterable[Any], chosen: Any, *do: Any, bare: bool = False) -> Markup:
    """A drop-down list, whose value is the action's last argument."""
    pairs = options.items() if isinstance(options, Mapping) else ((value, value_text(value)) for value in options)
    choices = (h("option", clipped(text, 48), value=json.dumps(v), selected=v == chosen) for v, text in pairs)
    box = h("select", choices, do=do, aria_label=label)
    return box if bare else h("label", label, box)


def field(label: str, *do: Any, **attrs: Any) -> Markup:
    """A box whose text, or number, is the action's last argument."""
    return h("input", do=do, aria_label=label, **attrs)


def form(box: Markup, label: str, *others: Any) -> Markup:
    """A field that is applied by its button or by Enter, and not by leaving it."""
    return h("div.form", box, button(label, kind="main.submit"), others)


def progress_bar(share: float | None = None) -> Markup:
    """Without a share, it shows only that work goes on."""
    return h("progress", value=share if share is None else float(share), aria_label="Progress")


def note(*text: Any) -> Markup:
    return h("p.note", text)


def alert(text: str) -> Markup:
    return h("div.error", text, role="alert")


def heading(text: str, *rest: Any) -> Markup:
    return h("h4", text, h("span.note", rest))


def legend(*entries: tuple[str, str]) -> Markup:
    """Pairs of a swatch's class and its meaning."""
    return h("div.legend", (h("span", h(f"i.{kind}"), text) for kind, text in entries))


def meter(name: str, share: float, text: str, kind: str = "", *, minor: bool = False) -> Markup:
    fill = "over" if share > 1 else "minor" if minor else ""
    bar = h("span.track", h(f"i.{fill}", style=f"width:{min(share, 1):.1%}"))
    return h(f"div.meter.{kind}", h("span", name), bar, h("span.note", text))


def value_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {value_text(each)}" for name, each in value.items()) or "{}"
    return ",".join(map(value_text, value)) if isinstance(value, list | tuple) else shown(value)
