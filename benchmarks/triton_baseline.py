"""A plain Triton GEMM, as a user would write it: pointers, masks and grouped tiles."""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl

# Rows, columns and depth of a tile, warps, and stages.
CONFIGS = (
    (128, 256, 64, 8, 4), (256, 128, 64, 8, 4), (128, 128, 64, 8, 4), (128, 128, 64, 4, 3),
    (64, 256, 64, 4, 4), (64, 128, 64, 4, 5), (64, 64, 128, 4, 4), (16, 32, 256, 2, 5),
)  # fmt: skip
BAND = 8


@triton.jit
def _product(x, w, out, rows, columns, depth, x_row, x_k, w_k, w_column,
             ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, BAND: tl.constexpr):  # fmt: skip
    in_band = BAND * tl.cdiv(columns, COLUMNS)
    first = tl.program_id(0) // in_band * BAND
    height = tl.minimum(tl.cdiv(rows, ROWS) - first, BAND)
    i = (first + tl.program_id(0) % in_band % height) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(0) % in_band // height * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    k = tl.arange(0, DEPTH)
    x, w = x + i * x_row + k[None, :] * x_k, w + k[:, None] * w_k + j * w_column
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(0, depth, DEPTH):
        left = tl.load(x, (i < rows) & (k[None, :] < depth - done), 0.0)
        total = tl.dot(left, tl.load(w, (j < columns) & (k[:, None] < depth - done), 0.0), total)
        x, w = x + DEPTH * x_k, w + DEPTH * w_k
    tl.store(out + i * columns + j, total.to(out.dtype.element_ty), (i < rows) & (j < columns))


def _matmul(config: tuple[int, ...], x: torch.Tensor, w: torch.Tensor, out: torch.Tensor) -> None:
    *tile, warps, stages = config
    grid = (triton.cdiv(out.shape[0], tile[0]) * triton.cdiv(out.shape[1], tile[1]),)
    sizes = *out.shape, x.shape[1], *x.stride(), *w.stride()
    _product[grid](x, w, out, *sizes, *tile, BAND, num_warps=warps, num_stages=stages)


def variants() -> list[Callable[..., None]]:
    return [partial(_matmul, config) for config in CONFIGS]
