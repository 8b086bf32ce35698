"""Newton's method and BFGS on functions whose maxima are known."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

from pmle.backend.coordinates import Box
from pmle.backend.densities import Sums
from pmle.solve.newton import MOVING, bfgs, newton

PEAK = np.array([1.0, -2.0])
INFORMATION = np.array([[4.0, 1.5], [1.5, 1.0]])
EVERYWHERE = Box.around_zero(2)


def batched(function):
    """From a function of one point that gives its value, gradient and Hessian."""
    return lambda points, members: Sums(*map(np.array, zip(*map(function, points))))


def quadratic(x):
    slope = INFORMATION @ (PEAK - x)
    return slope @ (x - PEAK) / 2, slope, -INFORMATION


def valley(x):
    return -optimize.rosen(x), -optimize.rosen_der(x), -optimize.rosen_hess(x)


def maximum(function, starts, box=None, **options):
    starts = np.array(starts, float)
    size = starts.shape[1]
    return newton(batched(function), starts, box or Box.around_zero(size), np.ones(size), **options)


def test_a_quadratic_from_near_and_far():
    found = maximum(quadratic, [[0, 0], [1, -2], [-500, 900]])
    assert found.converged.all()
    assert found.theta + found.step == approx(np.tile(PEAK, (3, 1)), abs=1e-8)
    assert found.hessian[2] == approx(-INFORMATION)


def test_a_curved_valley_that_is_not_concave():
    assert np.linalg.eigvalsh(valley(np.array([0.0, 2.0]))[2]).max() > 0
    found = maximum(valley, [[-1.2, 1], [0, 2]])
    assert found.converged.all()
    assert found.theta == approx(np.ones((2, 2)), abs=1e-4)


def test_no_step_goes_down_and_an_unfinished_run_says_so():
    stopped = [maximum(valley, [[-1.2, 1]], most_steps=steps) for steps in range(10)]
    rises = np.diff([found.value[0] for found in stopped])
    assert rises.min() >= 0 and rises.sum() > 20
    assert not any(found.converged[0] for found in stopped)


def test_members_of_a_batch_do_not_affect_each_other(rng):
    starts = rng.normal(0, 2, (5, 2))
    together = maximum(valley, starts)
    alone = [maximum(valley, [start]).theta[0] for start in starts]
    assert together.theta == approx(np.array(alone), abs=1e-4)


def test_each_member_has_its_own_function_to_the_end():
    means = np.array([1.0, 0.01, 3.0, 1e4])  # of Poisson samples, which need unequal steps

    def poisson(points, members):
        rate, mean = np.exp(points), means[members, None]
        return Sums((mean * points - rate)[:, 0], mean - rate, -rate[..., None])

    found = newton(poisson, np.zeros((4, 1)), Box.around_zero(1), np.ones(1))
    assert (found.theta + found.step)[:, 0] == approx(np.log(means), abs=1e-6)


def test_each_member_has_its_own_box():
    limits = np.array([0.5, -1.0, 5.0])
    box = Box(np.full((3, 2), -np.inf), np.column_stack([limits, np.full(3, np.inf)]))
    found = maximum(quadratic, np.zeros((3, 2)), box)
    first = np.minimum(limits, PEAK[0])
    second = PEAK[1] - INFORMATION[0, 1] / INFORMATION[1, 1] * (first - PEAK[0])
    assert found.converged.all()
    assert found.theta == approx(np.column_stack([first, second]), abs=1e-4)
    assert found.theta[:2, 0].tolist() == [0.5, -1.0]


def test_it_backs_away_from_where_the_function_is_undefined():
    def function(x):
        return (np.log(x[0]) - 10 * x[0] if x[0] > 0 else np.nan), 1 / x - 10, -np.diag(x**-2)

    found = maximum(function, [[2.0], [-1.0]])
    assert found.theta[0, 0] == approx(0.1, abs=1e-5)
    assert found.converged.tolist() == [True, False] and found.value[1] == -np.inf


def test_towards_a_supremum_the_gain_vanishes_but_the_step_stays_long():
    found = maximum(lambda x: (-np.exp(-x[0]), np.exp(-x), -np.diag(np.exp(-x))), [[0.0]])
    assert found.gain[0] < 1e-9 and found.step[0, 0] > MOVING


@pytest.mark.parametrize("error", [0.7, 1.0, 2.0])
def test_bfgs_needs_only_rough_information(error):
    rough = error * INFORMATION
    found = bfgs(lambda x: quadratic(x)[1], None, PEAK + 0.3, rough, EVERYWHERE, np.ones(2), 1e-14)
    assert found == approx(PEAK, abs=1e-5)


def test_bfgs_stops_short_of_the_box():
    box = Box(PEAK + 0.1, EVERYWHERE.upper)
    found = bfgs(lambda x: quadratic(x)[1], None, PEAK + 0.3, INFORMATION, box, np.ones(2), 1e-14)
    assert not box.touches(found).any()
