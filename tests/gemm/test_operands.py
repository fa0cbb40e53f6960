import ml_dtypes
import numpy as np
import pytest

from gemmlab import Problem
from gemmlab.gemm.dtypes import DTYPES, type_name
from gemmlab.gemm.epilogue import epilogue_features
from gemmlab.gemm.operands import Matrix, matrices


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_a_declared_type_agrees_with_numpy(dtype):
    facts = ml_dtypes.finfo(dtype.numpy)
    assert (dtype.bits, dtype.bytes, dtype.roundoff) == (facts.bits, dtype.numpy.itemsize, float(facts.eps) / 2)
    assert type_name(dtype.numpy) == dtype.name and DTYPES[dtype.accumulator].bits >= max(dtype.bits, 32)


def test_each_operand_has_its_own_type_and_layout():
    a, b, d = matrices(Problem(3, 5, 7, 2, "f16/bf16", "TN", lda=8, ldd=4, out_dtype="f32"))
    assert a == ("a", "f16", (2, 3, 7), (24, 8, 1)) and a.nbytes == 96
    assert b == ("b", "bf16", (2, 7, 5), (35, 1, 7)) and b.nbytes == 140
    assert d == ("d", "f32", (2, 3, 5), (20, 1, 4)) and d.nbytes == 160


def test_a_type_without_kernels_still_has_a_layout():
    a = Matrix.of(Problem(3, 5, 7, dtype="f8"), "a")
    assert a.fits(np.empty((3, 7), order="F")) and not a.fits(np.empty((3, 7)))


def test_an_epilogue_is_split_into_its_features():
    assert [epilogue_features(text) for text in (None, "", "bias+relu")] == [[], [], ["bias", "relu"]]
