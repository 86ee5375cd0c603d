"""Symmetric matrices as their lower triangles, row after row: (i, j) is at `triangle(i) + j`."""

import math
from functools import cache

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import segment

# A field whose variance, given the others, is below this share of its own is only rounding error.
_SINGULAR = 1e-14


@helper()
def triangle(size: int) -> int:
    """How many numbers a triangle of this size holds."""
    return size * (size + 1) // 2


@cache
def places(size: int) -> Ints:
    """[size, size]: where the triangle has each entry of the whole matrix."""
    i, j = np.indices((size, size))
    high, low = np.maximum(i, j), np.minimum(i, j)
    return np.asarray(high * (high + 1) // 2 + low)


def square(lower: Floats, size: int) -> Floats:
    """The whole matrix. Further axes of `lower` are kept."""
    return np.asarray(lower[places(size)])


@helper(checked=False, inline=False)
def cholesky(matrix: Floats, factor: Floats, size: int) -> float:
    """Fill in L of matrix = L Lᵀ, with 1/Lᵢᵢ on its diagonal. Returns log det; NaN if singular."""
    log_det = 0.0
    for i in range(size):
        upper = segment(factor, triangle(i), i + 1)
        for j in range(i + 1):
            lower, rest = segment(factor, triangle(j), j + 1), matrix[triangle(i) + j]
            for k in range(j):
                rest -= upper[k] * lower[k]
            if j < i:
                upper[j] = rest * lower[j]
            else:
                rest = rest if rest > _SINGULAR * matrix[triangle(i) + i] else math.nan
                upper[i] = 1 / math.sqrt(rest)
                log_det += math.log(rest)
    return log_det


@helper(checked=False)
def whitened_square(factor: Floats, gaps: Floats) -> float:
    """|L⁻¹ gaps|², for a factor from `cholesky`. Overwrites `gaps` with L⁻¹ gaps."""
    total = 0.0
    for i in range(len(gaps)):
        line, rest = segment(factor, triangle(i), i + 1), gaps[i]
        for j in range(i):
            rest -= line[j] * gaps[j]
        gaps[i] = rest * line[i]
        total += gaps[i] * gaps[i]
    return total
