import numpy as np
import pytest
from models import FAITHFUL, ROOT, codes, column, fit, gaussians, mixture, numeric_hessian, said
from pytest import approx
from scipy import optimize, stats
from scipy.special import logsumexp

KINDS = ("full", "tied", "diag", "spherical")


def blobs(rng, size):
    means = np.array([[0, 0], [3, 1], [1, 4]])[rng.choice(3, size, p=[0.5, 0.3, 0.2])]
    return means + rng.normal(size=(size, 2)) @ [[1, 0.3], [0, 0.8]]


def independent(result, y):
    """SciPy's log-likelihood as a function of the free values, with their labels."""
    table, count = result.parameters, result.to_dict()["components"]
    tied = result.to_dict()["model"]["covariance"] == "tied"
    free = [label for label in table if not table[label].get("fixed")]
    free = [label for label in free if not (tied and label[0] in "cs" and "[0" not in label)]
    last = ([label for label in free if label[0] == "w"] or [None])[-1]
    free = [label for label in free if label != last]

    def height(values):
        v = result.estimates | dict(zip(free, values))
        if last:
            v[last] += 1 - sum(v[f"w[{k}]"] for k in range(count))
        logs = []
        for k in range(count):
            spread = [
                x
                for label, x in v.items()
                if label.startswith((f"cov[{k * (not tied)}", f"sigma[{k}"))
            ]
            cov = [spread[:2], spread[1:]] if len(spread) == 3 else np.eye(2) * np.square(spread)
            mean = v[f"mu[{k}, y0]"], v[f"mu[{k}, y1]"]
            logs.append(np.log(v[f"w[{k}]"]) + stats.multivariate_normal(mean, cov).logpdf(y))
        return logsumexp(logs, axis=0).sum()

    return height, free


@pytest.mark.parametrize(
    ("model", "size"),
    [
        *((gaussians(3, kind), 500) for kind in KINDS),
        (gaussians(3), 25_000),
        (gaussians(3, "tied"), 25_000),
        (gaussians(3, w={"fixed": [0.2, None, None]}), 500),
        (gaussians(3, mu={"fixed": [[3, None], None, [None, 4]]}), 500),
        (gaussians(3, cov={"fixed": [None, [[1, 0.3], [0.3, 0.7]], None]}), 500),
        (gaussians(3, "diag", sigma={"fixed": [[1, None], None, 0.9]}), 500),
    ],
)
def test_score_and_information_against_scipy(model, size, rng):
    y = blobs(rng, size)
    result = fit(model, y)
    height, free = independent(result, y)
    at, se = (
        np.array([result.parameters[label][key] for label in free]) for key in ("estimate", "se")
    )
    assert result.to_dict()["n_parameters"] == len(free)
    assert result.log_likelihood == approx(height(at), abs=1e-6)
    assert np.abs(optimize.approx_fprime(at, height, 1e-4 * se) * se).max() < 2e-3
    if size < 1000:
        information = -numeric_hessian(height, at, se / 50)
        assert se == approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=2e-3)


def test_many_parameters_get_their_standard_errors(rng):
    """Far apart, each component is a plain normal sample with known errors."""
    y = rng.normal(size=(24_000, 26)) + np.repeat([0, 20, 40], 8000)[:, None]
    table = fit(gaussians(3), y).parameters
    variance = y[:8000, 5].var()
    assert table["mu[0, y5]"]["se"] == approx(np.sqrt(variance / 8000), rel=1e-5)
    assert table["cov[0, y5, y5]"]["se"] == approx(variance * np.sqrt(2 / 8000), rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_units_order_and_weights_do_not_matter(kind, rng):
    y, times = blobs(rng, 200), rng.integers(1, 4, 200)
    units = np.array([1e-7, 1e-7 if kind == "spherical" else 1e8])
    plain = fit(gaussians(3, kind), rng.permutation(np.repeat(y, times, 0)))
    table = {"a": (y[:, 0] + 1e5) * units[0], "b": y[:, 1] * units[1], "times": times}
    other = fit(
        gaussians(3, kind), table, data={"observed": ["a", "b"], "weights": "times"}, seed=5
    )
    assert other.log_likelihood + times.sum() * np.log(units).sum() == approx(
        plain.log_likelihood, abs=1e-5
    )
    assert other.parameters["w[0]"] == approx(plain.parameters["w[0]"], rel=1e-5)


def test_both_engines_agree_on_one_column():
    special, general = (
        fit(gaussians(2), FAITHFUL[:, 1]),
        fit(mixture("normal", "normal"), FAITHFUL[:, 1]),
    )
    assert special.parameters.keys() == general.parameters.keys()
    assert column(special, "se") == approx(column(general, "se"), rel=1e-4)


def test_values_fixed_at_one_position_stay_together(rng):
    y = np.r_[rng.normal(0, 1, 300), rng.normal(6, 1, 100)]
    held = fit(gaussians(2, mu={"fixed": [6, None]}, w={"fixed": [0.7, 0.3]}), y).estimates
    assert (held["mu[1]"], held["w[1]"]) == (6, 0.7)


@pytest.mark.parametrize("size", [300, 100_000])
def test_three_distant_points_are_a_small_component(size, rng):
    y = np.r_[rng.normal(0, 1, size), rng.normal(6, 1, size), 500, 501, 503]
    result = fit(gaussians(3), y)
    assert result.estimates["mu[2]"] == approx(501 + 1 / 3, abs=0.01)
    assert "small_component" in codes(result)


def test_a_chance_pair_is_not_a_component_but_a_sharp_peak_is(rng):
    y = np.r_[rng.normal(0, 1, 100), rng.normal(2.5, 1, 100), 1, 1.0001]
    assert min(fit(gaussians(2), y).estimates[f"sigma[{k}]"] for k in range(2)) > 0.1
    peaked = fit(gaussians(2), np.r_[rng.normal(0, 1, 200), rng.normal(1, 1e-6, 100)])
    assert peaked.estimates["sigma[1]"] == approx(1e-6, rel=0.3)


def test_dependent_columns_are_named(rng):
    x = rng.normal(size=100)
    result = fit(gaussians(2), {"x": x, "twice": 2 * x}, data={"observed": ["x", "twice"]})
    assert result.status == "no_maximum"
    assert "twice" in said(result)


def test_a_lower_bound_stops_a_collapse():
    result = fit(gaussians(3, sigma={"bounds": [0.1, None]}), [1.0, 2, 3] * 20)
    assert result.status == "boundary"
    assert result.log_likelihood == approx(60 * (stats.norm(0, 0.1).logpdf(0) - np.log(3)))


def test_a_start_changes_nothing():
    started = fit(gaussians(2, mu={"start": [90, 91]}, sigma={"start": 1}), FAITHFUL[:, 1])
    assert started.log_likelihood == approx(-1034.00174983)


@pytest.mark.parametrize(("outlier", "height"), [(500, -1216.0392), (600, -1239.962)])
@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_joins_a_broad_component(outlier, height, seed):
    """The heights are those of plain EM from one broad and one narrow component."""
    result = fit(gaussians(2), np.r_[FAITHFUL[:, 1], outlier], seed=seed)
    assert result.log_likelihood == approx(height, abs=1e-3)


def test_a_chance_alignment_is_set_aside():
    rain = np.loadtxt(ROOT / "tests/cases/core/laplace_even_precip/data.csv", skiprows=1)
    result = fit(gaussians(3), rain)
    assert "set_aside" in codes(result)
    assert min(result.state.values[2::3]) > 0.15 * rain.std() / 2


@pytest.mark.parametrize("seed", range(4))
def test_bounded_widths_always_reach_a_verdict(seed):
    speeds = np.loadtxt(ROOT / "tests/cases/core/gmm_1d_galaxies_tied/data.csv", skiprows=1)
    assert fit(gaussians(6, sigma={"bounds": [500, 1e5]}), speeds, seed=seed).status == "boundary"


def test_a_crowd_of_small_components_is_spurious(rng):
    assert fit(gaussians(15), rng.normal(size=(60, 2))).status == "no_maximum"
