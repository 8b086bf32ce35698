"""The evaluator and the rewrites before it, against PyTensor's own run of the untouched graph."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytest import approx
from scipy import special
from twins import SCIPY, drawn

from pmle.backend import graphs, kernels
from pmle.backend.bessel import scaled_i0
from pmle.backend.evaluator import Evaluator
from pmle.backend.ranges import finite_span
from pmle.backend.simplify import simplify
from pmle.families import FAMILIES
from pmle.families.links import TRIALS

X, A = pt.dscalars("x", "a")
GRID = np.array([-2.5, -1.0, 0.0, 0.3, 1.0, 2.0, 4.7])


@pytest.fixture(autouse=True)
def quietly():
    with graphs.building(), np.errstate(all="ignore"):
        yield


def by_pytensor(inputs, output):
    function = pytensor.function(inputs, output, mode=Mode("py", None), on_unused_input="ignore")
    return np.vectorize(function, otypes=[float])


ELEMENTWISE = {
    "whole part": X.astype("int64") * A,
    "conditions as numbers": (X > 0).astype("float64") + (A > 0).astype("float64"),
    "a number as a condition": X.astype("bool") * A,
    "a switch on a parameter": pt.switch(A > 1, X * A, X - A),
    "a power of a negative number": X**A,
    "logarithms": pt.log(1 + pt.erf(X)) + pt.log(1 - pt.sigmoid(A)) + pt.log1p(pt.exp(X)),
    "a product in a logarithm": pt.log(X * pt.exp(A) / A),
    "a difference in a logarithm": pt.log(pt.exp(X) - pt.exp(A)),
}
OTHERS = {
    "a sum": pt.sum(pt.stack([X, A, A])),
    "a constant vector": pt.logsumexp(X * np.array([1.0, 2.0])) + A,
    "an index": pt.as_tensor([3.0, 5.0])[(X > A).astype("int64")],
    "no NumPy function": X % 2 + pt.clip(X, 0, 1) * pt.sign(A),
    "bits": (X.astype("int64") & 3) + A,
    "a short float": X.astype("float32") + A,
}


@pytest.mark.parametrize("name", ELEMENTWISE | OTHERS)
def test_values_are_pytensors(name):
    graph = (ELEMENTWISE | OTHERS)[name]
    evaluator = Evaluator([X, A], [simplify(graph, {})])
    expected = by_pytensor([X, A], graph)(GRID[:, None], GRID)
    assert evaluator(GRID[:, None], GRID)[0] == approx(expected, rel=1e-11, nan_ok=True)
    assert evaluator.is_numpy == (name in ELEMENTWISE)


@pytest.mark.parametrize(
    "make",
    [
        lambda a: pm.ExGaussian.dist(0.5, 8.0, nu=a),
        lambda a: pm.Triangular.dist(lower=-2.0, c=a, upper=5.0),
        lambda a: pm.Pareto.dist(2.0, a),
    ],
)
def test_a_branch_on_a_linked_parameter_is_kept(make):
    graph, predictor, a = pm.logp(make(A), X), pt.dscalar(), np.array([0.1, 0.9, 3.0])
    linked = simplify(graph, {A: pt.exp(predictor)}, {A: finite_span(0, np.inf)})
    (got,) = Evaluator([X, predictor], [linked])(GRID[:, None], np.log(a))
    assert got == approx(by_pytensor([X, A], graph)(GRID[:, None], a))


def test_parameters_that_pymc_rejects_are_impossible():
    graph = simplify(pm.logp(pm.Triangular.dist(0.0, 2.0, c=A), X), {}, checked=True)
    evaluator = Evaluator([X, A], [graph])
    assert evaluator(np.float64(1), np.array([1.0, 3.0]))[0] == approx([0, -np.inf])
    assert evaluator.is_numpy


def test_a_branch_not_taken_adds_nothing_to_a_derivative():
    first = pytensor.grad(pt.switch(X > 0, pt.sqrt(A * X), A**3), A)
    got = Evaluator([X, A], [first, pytensor.grad(first, A)])(np.array([-1.0, 4.0]), np.float64(1))
    assert np.array(got) == approx(np.array([[3, 1], [6, -0.5]]))


def test_the_slope_at_a_special_case_is_the_general_one():
    y, zero = np.array([0.2]), np.zeros(1)
    _, *slopes = kernels.density(FAMILIES["beta"], ("log", "log"), 1, False)(y, None, zero, zero)
    assert np.ravel(slopes) == approx(np.log([0.2, 0.8]) + 1)


def test_the_bessel_function_on_both_sides_of_its_series():
    x = np.array([0.0, 0.5, 499.0, 501.0, 1e9])
    assert Evaluator([X], [scaled_i0(X)])(x)[0] == approx(special.i0e(x), rel=1e-13)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_kernel_is_pymcs_density_with_its_derivatives(name, rng):
    family, y, truth = FAMILIES[name], drawn(name, rng, 6), np.array(SCIPY[name][1], float)
    links = [None if allowed is TRIALS else allowed.link for allowed in family.parameters.values()]
    kernel = kernels.density(family, tuple(link and link.name for link in links), 2, False)
    at = np.array([link.forward(x) if link else x for link, x in zip(links, truth)])
    value, *derivatives = kernel(y, None, *at)
    variable = graphs.distribution(family, dict(zip(family.parameters, truth)))
    assert kernel.is_numpy
    assert value == approx(by_pytensor([X], pm.logp(variable, X))(y), rel=1e-7)
    steps = 1e-6 * np.eye(len(at))[[link is not None for link in links]]
    changes = [
        [(a - b) / 2e-6 for a, b in zip(kernel(y, None, *at + s), kernel(y, None, *at - s))]
        for s in steps
    ]
    expected = [change[0] for change in changes]
    expected += [changes[i][1 + j] for i, j in kernels.pairs(len(steps))]
    for got, want in zip(derivatives, expected, strict=True):
        assert got + 0 * y == approx(want + 0 * y, abs=1e-6)
