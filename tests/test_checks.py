import numpy as np
import pytest

import gemmlab as gl


@pytest.mark.parametrize("size", [np.array([8, 8]), np.array(8.0), True, -1, 8.0, "8", None], ids=repr)
def test_what_is_not_one_whole_number_is_refused(size):
    with pytest.raises(gl.GemmlabError, match="m must be a whole number"):
        gl.Problem(size, 8, 8)


def test_a_numpy_scalar_becomes_a_plain_number():
    assert type(gl.Problem(np.int32(8), np.array(8), 8).n) is int
