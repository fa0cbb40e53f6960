import io
import warnings

import numpy as np
import pytest

import gemmlab as gl
from gemmlab import analysis
from gemmlab.errors import InputError

FIGURES = {
    "winners": lambda table: analysis.plot_winners(analysis.winners(table)),
    "pareto": lambda table: analysis.plot_pareto(table, panels=2),
    "cover": lambda table: analysis.plot_cover(gl.cover(table, 1)),
    "compare": lambda table: analysis.plot_compare(gl.compare(table, table)),
    "importance": lambda table: analysis.plot_importance(analysis.importance(table)),
    "roofline": lambda table: analysis.plot_roofline(analysis.roofline(table, "MI300X")),
}
AWKWARD = "_$\\frac{$ <b>\x1b[2J"


@pytest.fixture
def sweep(table_of):
    def solutions(m):
        small = {"gflops": 10.0 * m, "registers": 8, AWKWARD: AWKWARD, "first_choice": True}
        rest = {"large": (30 * m, 16), "poor": (5 * m, 12)}
        others = {name: {"gflops": rate, "registers": cost, AWKWARD: name} for name, (rate, cost) in rest.items()}
        return {AWKWARD: small, **others, "bad": "wrong"}

    return lambda count, **columns: table_of({m: solutions(m) for m in range(1, count + 1)}, **columns)


def drawn(figure):
    """Every text in the figure, after it has been rendered without complaint."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure.savefig(io.BytesIO(), format="png", dpi=30)
    return " ".join(text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text")))


def series(figure, label):
    (line,) = (line for line in figure.axes[0].lines if line.get_label().strip().startswith(label))
    return line.get_xydata().tolist()


@pytest.mark.parametrize("problems", [1, 30])
@pytest.mark.parametrize("figure", FIGURES)
def test_a_figure_states_its_basis_and_draws_any_text(sweep, figure, problems):
    assert "modelled" in drawn(FIGURES[figure](sweep(problems, basis="modelled", device=AWKWARD)))


@pytest.mark.parametrize("figure", ["winners", "pareto", "compare", "importance", "roofline"])
def test_a_figure_with_nothing_to_draw_says_so(table_of, figure):
    assert not (empty := FIGURES[figure](table_of({8: {"a": "failed"}}))).axes
    assert any(words in drawn(empty) for words in ("valid", "still failing"))


def test_a_front_is_a_staircase_under_the_vendors_line(sweep):
    figure = analysis.plot_pareto(sweep(3), problems="2x64x64", vendor={"2x64x64": 50})
    vendor, stairs = figure.axes[0].lines
    assert list(vendor.get_ydata()) == [50, 50]
    assert stairs.get_xydata().tolist() == [[8, 20], [16, 60], [16, 60]]
    assert "fastest: large" in drawn(figure)


def test_winners_stand_beside_the_first_choices(sweep):
    figure = FIGURES["winners"](sweep(2))
    assert (series(figure, "winner"), series(figure, "first choice")) == ([[60, 0], [30, 1]], [[20, 0], [10, 1]])
    assert "3.00×" in drawn(figure)


def test_large_rates_are_labelled_in_tflops(table_of):
    (axes,) = FIGURES["winners"](table_of({8: {"a": 2e6}})).axes
    assert (axes.get_xlabel(), axes.xaxis.get_major_formatter()(2e6)) == ("TFLOPS", "2,000")


def test_the_roof_turns_at_the_peak(sweep):
    slope = FIGURES["roofline"](sweep(2)).axes[0].lines[1].get_xydata()
    assert slope[:, 1] == pytest.approx(5300 * slope[:, 0])
    assert slope[-1, 1] == pytest.approx(163_400)


def test_a_figure_shows_in_a_notebook_without_pyplot(sweep):
    assert FIGURES["cover"](sweep(1))._repr_png_().startswith(b"\x89PNG")


def test_a_figure_refuses_a_table_that_was_not_analysed(sweep):
    with pytest.raises(InputError, match=r"gl\.cover"):
        analysis.plot_cover(sweep(1))


def test_a_summary_names_the_winners_and_holds_no_control_codes(sweep):
    table = sweep(3, device=AWKWARD)
    table.loc[table["m"] == 1, "dtype"] = "f16"
    text = analysis.summary(table, rows=1)
    assert text.startswith("12 rows, 3 problems, 4 solutions\nstatus: ok 9, wrong 3\n")
    assert text.splitlines()[-2].split() == ["3×64×64", "f32", "90", "0.2731", "3.000×", "large"]
    assert text.endswith("and 2 more")
    assert "\x1b" not in text


@pytest.mark.parametrize(
    "recast",
    [
        lambda table: table.astype(dict.fromkeys(["solution", "dtype", "status", "device", "basis"], "category")),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: table.set_axis(np.zeros(len(table), int)),
        lambda table: table.iloc[::-1],
    ],
)
def test_column_types_and_the_index_change_no_answer_and_the_table_is_untouched(sweep, recast):
    table = recast(sweep(2))
    copy = table.copy()
    assert analysis.summary(table).splitlines()[-2:] == analysis.summary(sweep(2)).splitlines()[-2:]
    assert sorted(gl.pareto(table)["gflops"]) == [10, 20, 30, 60]
    assert gl.cover(table, 1).attrs["kernels"] == ["large"]
    assert gl.compare(sweep(2), table)["speedup"].tolist() == [1, 1]
    assert all(figure(table).axes for figure in FIGURES.values())
    assert table.equals(copy)


def test_one_cpu_at_two_thread_counts_is_labelled_by_the_counts(table_of):
    table = table_of({8: {"a": [{"gflops": n, "device": f"Made-up CPU, avx2, {n} threads"} for n in (2, 4)]}})
    labels = FIGURES["winners"](table).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["8×64×64 4 threads", "8×64×64 2 threads"]
