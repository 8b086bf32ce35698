"""The simplex for quantile regressions, against HiGHS."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import linprog

from pmle.solve.simplex import least_check_loss


def problems(rng, kind, batch=6, terms=4, count=60):
    design = rng.normal(size=(batch, terms, count))
    design[:, 0] = 1
    y = design[:, 1] + rng.standard_t(2, (batch, count))
    weights = np.ones((batch, count))
    if kind == "tied":
        design, y = np.sign(design), np.round(y / 2)
    elif kind == "weighted":
        weights = rng.integers(0, 3, y.shape) * 10.0 ** rng.integers(0, 4, y.shape)
    return design, y, weights


def solved(design, y, weights, level, start=0.0):
    start = np.full(design.shape[:2], start)
    with np.errstate(all="ignore"):
        return least_check_loss(design, y, weights, level, start, np.sqrt([2.0, 3, 5, 7]))


@pytest.mark.parametrize("level", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("kind", ["plain", "tied", "weighted"])
def test_the_loss_is_the_linear_programmes(kind, level, rng):
    design, y, weights = problems(rng, kind)
    for x, own, w, found in zip(design, y, weights, solved(design, y, weights, level)):
        dual = linprog(-own, A_eq=x, b_eq=np.zeros(4), bounds=np.c_[w * (level - 1), w * level])
        residuals = own - found @ x
        assert w @ (residuals * (level - (residuals < 0))) == approx(-dual.fun, rel=1e-9)


@pytest.mark.parametrize("kind", ["plain", "tied"])
def test_neither_the_start_nor_the_order_of_rows_chooses_the_minimum(kind, rng):
    design, y, weights = problems(rng, kind)
    again = solved(design[..., ::-1], y[:, ::-1], weights, 0.5, start=1e13)
    assert again == approx(solved(design, y, weights, 0.5), abs=1e-11)
