import pytest

import gemmlab as gl
from gemmlab.widgets.markup import alert
from gemmlab.widgets.view import View


def made_up(problem, candidate):
    if candidate["Tile"] == 56:
        raise RuntimeError("tile 56 is broken")
    gflops = 100 - abs(candidate["Tile"] - problem.m / 2) + candidate["Unroll"]
    return {"gflops": gflops, "registers": candidate["Tile"] // 4 + candidate["Unroll"]}


def rules(candidate):
    needed = candidate["Tile"] // 4 + candidate["Unroll"]
    return {"registers": f"needs {needed} registers, has 20"} if needed > 20 else {}


@pytest.fixture
def study():
    space = gl.SearchSpace({"Tile": range(4, 65, 4), "Unroll": [1, 2, 4, 32], "Order": ["mn", "nm"]}, rules=rules)
    target = gl.CustomTarget(made_up, name="made up", basis="modelled")
    return gl.Study([gl.Problem(32, 32, 32), gl.Problem(96, 32, 32)], target=target, space=space)


@pytest.fixture
def shown():
    """All the markup that a widget has on show, and the refusal beside what was clicked last."""

    def markup(widget):
        if not isinstance(widget, View):
            return "".join(map(markup, widget.children))
        panes = [value for name, value in widget.get_state().items() if name.startswith("_pane")]
        return "".join(panes) + (widget.error and alert(widget.error))

    return markup


@pytest.fixture
def click():
    """Send a widget what the browser would. Returns the reply, which is filled in later if the click has to wait."""

    def send(widget, *do, buffers=()):
        reply = {}
        widget.send = reply.update
        widget._received(widget, {"do": list(do)}, list(buffers))
        return reply

    return send
