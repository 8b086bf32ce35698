"""The 14 covariance forms, against their definitions and a general optimiser."""

import numpy as np
import pandas as pd
import pytest
from models import codes, fit, gaussians
from pytest import approx
from scipy import optimize, stats
from scipy.linalg import expm

from pmle.backend.gaussian.floor import likeliest_above
from pmle.backend.gaussian.m_step import likeliest
from pmle.errors import PmleError
from pmle.model.covariance import CODES, FORMS
from pmle.model.model import LEAST_SPREAD

pytestmark = pytest.mark.usefixtures("as_in_a_fit")
PARTLY_TIED = [code for code in CODES if FORMS[code].is_partly_tied]
SIZES = np.array([20.0, 30.0])
_RNG = np.random.default_rng(7)
GROUPS = [_RNG.normal(size=(int(size), 3)) @ _RNG.normal(size=(3, 3)) for size in SIZES]
SCATTER = np.array([rows.T @ rows for rows in GROUPS])
TABLE = pd.DataFrame(np.vstack([GROUPS[0], GROUPS[1] + 12]), columns=["a", "b", "c"])


def by_definition(code, free):
    """Two 3 × 3 covariances, from 2 × 6 numbers: a volume, two for the shape, and three angles."""
    own = free.reshape(2, 6)
    parts = (own[:, :1], own[:, 1:3], own[:, 3:])
    tied = [{"I": 0 * x, "E": x[[0, 0]], "V": x}[letter] for letter, x in zip(code, parts)]
    matrices = []
    for volume, shape, (a, b, c) in zip(*tied):
        axes = expm(np.array([[0, a, b], [-a, 0, c], [-b, -c, 0]]))
        matrices.append(axes * np.exp(volume + np.r_[shape, -shape.sum()]) @ axes.T)
    return np.array(matrices)


def deviance(cov):
    traces = np.trace(np.linalg.solve(cov, SCATTER), axis1=1, axis2=2)
    return SIZES @ np.linalg.slogdet(cov)[1] + traces.sum()


def assert_is_of_form(code, cov):
    variances = np.linalg.eigvalsh(cov)
    volumes = variances.prod(1) ** (1 / 3)
    shapes = variances / volumes[:, None]
    assert code[0] == "V" or volumes[0] == approx(volumes[1])
    assert code[1] == "V" or shapes[0] == approx(shapes[1] if code[1] == "E" else 1)
    assert code[2] == "V" or cov[0] @ cov[1] == approx(cov[1] @ cov[0], abs=1e-6)
    assert code[2] != "I" or not np.triu(cov, 1).any()


@pytest.mark.parametrize("code", CODES)
def test_m_steps_climb_to_the_likeliest_covariances_of_the_form(code):
    cov, heights = np.tile(np.diag([1.0, 2, 3]), (2, 1, 1)), []
    for _ in range(60):
        cov = np.broadcast_to(likeliest(FORMS[code], SCATTER, SIZES, cov), cov.shape)
        heights.append(deviance(cov))
    assert (np.diff(heights) < 1e-9).all()
    assert_is_of_form(code, cov)
    start = np.linspace(-0.5, 0.5, 12)
    best = optimize.minimize(lambda free: deviance(by_definition(code, free)), start, tol=1e-3)
    assert heights[-1] <= best.fun + 1e-6
    moves = np.array([by_definition(code, start + 1e-6 * step).ravel() for step in np.eye(12)])
    rank = np.linalg.matrix_rank(moves - by_definition(code, start).ravel(), 1e-9)
    assert FORMS[code].free_count(2, 3) == rank


@pytest.mark.parametrize("code", PARTLY_TIED)
def test_the_m_step_under_a_floor_against_a_general_optimiser(code):
    cov = np.tile(np.diag([1.0, 2, 3]), (1, 2, 1, 1))
    least = np.linalg.eigvalsh(likeliest(FORMS[code], SCATTER, SIZES, cov[0])).min()
    floor = least * np.diag([2.0, 3.0, 2.5])
    for _ in range(6):
        cov = likeliest_above(FORMS[code], SCATTER[None], SIZES[None], cov, floor, 60)
    assert_is_of_form(code, cov[0])
    assert np.linalg.eigvalsh(cov - floor).min() == approx(0, abs=1e-9)
    room = {
        "type": "ineq",
        "fun": lambda x: np.linalg.eigvalsh(by_definition(code, x) - floor).ravel(),
    }
    best = optimize.minimize(
        lambda x: deviance(by_definition(code, x)) / 100, np.full(12, 0.3), constraints=room
    )
    assert deviance(cov[0]) <= 100 * best.fun + 1e-3


@pytest.mark.parametrize(("code", "intervals"), [("EVI", "auto"), ("VVE", "profile")])
def test_covariances_that_reach_the_floor_are_held_there(code, intervals, rng):
    table = TABLE.assign(c=np.r_[np.zeros(20), rng.integers(5, 12, 30)])
    fitted = fit(gaussians(2, code), table, uncertainty={"intervals": intervals})
    narrow = fitted.parameters["sigma[0, c]" if code == "EVI" else "cov[0, c, c]"]
    assert fitted.status == "boundary"
    assert "at_floor" in codes(fitted)
    assert "at_edge" not in codes(fitted)
    assert narrow["estimate"] == approx(LEAST_SPREAD ** (1 if code == "EVI" else 2), rel=0.05)
    assert narrow["se"] is narrow["lower"] is narrow["upper"] is None
    assert fitted.parameters["mu[0, a]"]["se"] > 0


@pytest.mark.parametrize("code", ["VEI", "VEE"])
def test_forms_without_axes_do_not_depend_on_units(code):
    units = np.array([1e4, 1e-3, 2.54])
    plain, scaled = (fit(gaussians(2, code), table) for table in (TABLE, TABLE * units))
    assert scaled.log_likelihood == approx(plain.log_likelihood - 50 * np.log(units).sum())


def test_all_tries_every_form_and_ties_those_that_coincide():
    candidates = fit(gaussians([1, 2], "all"), TABLE).to_dict()["candidates"]
    height = {(c["components"], c["covariance"]): c["log_likelihood"] for c in candidates}
    assert set(height) == {(count, code) for count in (1, 2) for code in CODES}
    single = stats.multivariate_normal(TABLE.mean(), TABLE.cov(ddof=0)).logpdf(TABLE).sum()
    assert [height[1, code] for code in CODES[6:]] == approx([single] * 8)
    for small in CODES:
        containing = (large for large in CODES if FORMS[small].is_within(FORMS[large], 2, 3))
        assert min(height[2, large] for large in containing) > height[2, small] - 1e-6


def test_one_column_has_two_forms():
    candidates = fit(gaussians(2, "all"), TABLE[["a"]]).to_dict()["candidates"]
    assert {c["covariance"] for c in candidates} == {"tied", "full"}
    by_code = fit(gaussians(2, "EVV"), TABLE[["a"]])
    assert "sharing one variance" in repr(by_code)
    assert by_code.bic == approx(next(c["bic"] for c in candidates if c["covariance"] == "tied"))


@pytest.mark.parametrize(
    ("model", "sections"),
    [
        (gaussians(2, "VEI", sigma={"bounds": [1, None]}), {}),
        (gaussians(2, "EEV", cov={"fixed": np.eye(3).tolist()}), {}),
        (
            gaussians(2, "VEE"),
            {"posterior": {"priors": {"cov": {"family": "exponential", "lam": 1}}}},
        ),
    ],
)
def test_settings_that_a_form_cannot_honour_are_refused(model, sections):
    with pytest.raises(PmleError, match=f"covariance: {model['covariance']}.* ties the"):
        fit(model, TABLE, **sections)
