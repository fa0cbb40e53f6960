import ml_dtypes
import numpy as np
import pytest

from gemmlab import Problem
from gemmlab.targets import reference


@pytest.mark.parametrize("batch", [(), (2,)])
def test_the_product_is_whole_when_it_is_made_in_pieces(monkeypatch, batch):
    monkeypatch.setattr(reference, "ELEMENTS_AT_ONCE", 1)
    random = np.random.default_rng(0)
    a, b = random.integers(-9, 9, (*batch, 3, 700)), random.integers(-9, 9, (*batch, 700, 5))
    assert np.array_equal(reference.product(a.astype(ml_dtypes.bfloat16), b.astype(ml_dtypes.bfloat16)), a @ b)


def test_c_is_not_read_where_beta_is_zero():
    assert reference.scaled(np.array([3.0]), 2, 0, np.array([np.nan])) == 6
    assert reference.scaled(np.array([3.0]), 2, -0.5, np.array([4.0])) == 4


@pytest.mark.parametrize(
    ("dtype", "bound"),
    [("f64", 2.0**-46), ("f32", 2.0**-17), ("f16", 2.0**-17 + 2.0**-8), ("bf16", 2.0**-17 + 2.0**-5)],
)
def test_the_bound_charges_the_sums_and_a_narrower_result(dtype, bound):
    assert reference.error_bound(Problem(1, 1, 60, dtype=dtype), result=-8, sums=2) == bound


@pytest.mark.parametrize(("dtype", "kind"), [("f32", np.float32), ("f64", np.float64)])
def test_a_workloads_default_tolerance_is_the_documented_one(dtype, kind):
    assert reference.default_tolerance(Problem(1, 1, 99, dtype=dtype)) == 16 * 10 * float(np.finfo(kind).eps)


def test_only_f16_on_gfx90a_is_allowed_flushed_subnormals():
    cases = ("gfx90a", "f16"), ("gfx90a", "bf16"), ("gfx942", "f16")
    terms = [reference.flushed_subnormals(Problem(1, 1, 1, dtype=dtype), arch, -2) for arch, dtype in cases]
    assert terms == [2.0**-11, 0, 0]


def test_a_mismatch_counts_nan_and_names_the_first_element():
    found, expected = np.array([[[1, 1.25], [2, np.nan]]], ml_dtypes.bfloat16), np.ones((1, 2, 2))
    assert reference.mismatch(found, expected, 0.25) == "2 of 4 elements are wrong: D[1, 0] is 2, not 1"
    assert reference.mismatch(found[:, :1], expected[:, :1], 0.25) is None


def test_a_write_beside_d_is_found():
    memory = np.array([np.nan, 1, 1, 0])
    assert reference.stray_writes(memory[:3], memory[1:3]) is None
    assert reference.stray_writes(memory, memory[1:3]) == "it wrote 1 element outside D"
