"""Means with limits, quantiles and tails, against closed forms and SciPy."""

import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import pmle
from pmle.postestimation import predict

RNG = np.random.default_rng(3)
X = RNG.uniform(0, 2, 60)
TABLE = pd.DataFrame({"x": X, "time": RNG.integers(1, 5, 60), "site": np.tile(["a", "b"], 30)})
TABLE["count"] = RNG.poisson(TABLE.time * np.exp(0.5 * X))
TABLE["hits"] = RNG.binomial(TABLE.time, 1 / (1 + np.exp(1 - X)))
TABLE["size"] = np.exp(1 + X + RNG.normal(0, 0.5, 60))
NEW = pd.DataFrame({"x": [0.2, 1.0, 3.0], "time": [1, 4, 10]})
DESIGN, NEW_DESIGN = (np.c_[np.ones(len(own)), own.x] for own in (TABLE, NEW))
LIMITS = ["mean_lower", "mean_upper"]
Z = stats.norm.ppf(0.975) * np.array([-1, 1])
ON_X = {"formula": "x"}


def fit(observed, family, table=TABLE, data=None, **parameters):
    model = {"family": family, "parameters": parameters} if isinstance(family, str) else family
    return pmle.fit({"data": {"observed": observed, **(data or {})}, "model": model}, table)


def glm_errors(weights):
    information = DESIGN.T @ (np.asarray(weights)[:, None] * DESIGN)
    return np.sqrt(np.diag(NEW_DESIGN @ np.linalg.solve(information, NEW_DESIGN.T)))[:, None]


@pytest.fixture(scope="module")
def rates():
    return fit("count", "poisson", mu={"formula": "x", "offset": "log(time)"})


def test_a_poisson_regression_with_an_offset(rates):
    found = rates.predict(NEW, quantiles=[0.05, 0.95], above=3, below=[0])
    mean = found["mean"].to_numpy()
    se = glm_errors(rates.predict()["mu"])
    assert found[LIMITS].to_numpy() == approx(mean[:, None] * np.exp(Z * se))
    for level in (0.05, 0.95):
        assert found[f"quantile[{level}]"].tolist() == stats.poisson.ppf(level, mean).tolist()
    assert found["above[3]"].to_numpy() == approx(stats.poisson.sf(3, mean))
    assert found["below[0]"].to_numpy() == approx(np.exp(-mean))


def test_blocks_and_missing_covariates_keep_rows_in_line(rates, monkeypatch):
    whole = rates.predict(TABLE, quantiles=0.5)
    monkeypatch.setattr(predict, "BLOCK_FLOATS", 64)
    gapped = rates.predict(TABLE.assign(x=TABLE.x.where(TABLE.index != 9)), quantiles=0.5)
    assert gapped.loc[9].isna().all()
    pd.testing.assert_frame_equal(gapped.drop(9), whole.drop(9))


def test_binomial_limits_are_on_the_link_scale():
    result = fit("hits", "binomial", n={"column": "time"}, p=ON_X)
    found, p = result.predict(NEW), result.predict()["p"]
    odds = (found.p / (1 - found.p)).to_numpy()[:, None]
    odds = odds * np.exp(Z * glm_errors(TABLE.time * p * (1 - p)))
    assert found[LIMITS].to_numpy() == approx(NEW[["time"]].to_numpy() * odds / (1 + odds))


def test_a_normal_mean_has_the_exact_t_interval():
    found = fit("size", "normal", mu=ON_X).predict(NEW, quantiles=[0.999])
    squares = np.linalg.lstsq(DESIGN, TABLE["size"])[1]
    half = stats.t.ppf(0.975, 58) * glm_errors(np.full(60, 58 / squares))[:, 0]
    assert (found.mean_upper - found["mean"]).to_numpy() == approx(half)
    assert found["quantile[0.999]"].to_numpy() == approx(
        stats.norm.ppf(0.999, found.mu, found.sigma)
    )


@pytest.mark.parametrize("formula", ["x", "0 + I(x / x) + x"])
def test_a_mean_of_two_parameters_takes_the_delta_method(formula):
    found = fit("size", "log_normal", mu={"formula": formula}).predict(NEW)
    sigma = found.sigma[0]
    se = np.sqrt(glm_errors(np.full(60, sigma**-2)) ** 2 + sigma**4 / (2 * 60))
    centre = (found.mu + sigma**2 / 2).to_numpy()[:, None]
    assert found[LIMITS].to_numpy() == approx(np.exp(centre + Z * se), rel=1e-5)


def test_heavy_tails_and_atoms_have_quantiles():
    found = fit("size", "cauchy", alpha=ON_X).predict(NEW, quantiles=0.9)
    assert found[["mean", *LIMITS]].isna().all(axis=None)
    assert found["quantile[0.9]"].to_numpy() == approx(
        stats.cauchy.ppf(0.9, found.alpha, found.beta)
    )
    (row,) = (
        fit("y", "hurdle_log_normal", {"y": [0, 0, 1, 4]}).predict(quantiles=[0.3, 0.75]).values
    )
    assert row[-2:] == approx([0, 2])


def test_groups_need_no_rows_and_no_outcome():
    result, means = (
        fit("count", "poisson", data={"group_by": "site"}),
        TABLE.groupby("site")["count"],
    )
    found = result.predict(below=0).set_index("site")
    assert found["below[0]"].to_numpy() == approx(np.exp(-means.mean()))
    assert found.mean_upper.to_numpy() == approx(means.mean() * np.exp(Z[1] / means.sum() ** 0.5))
    assert result.predict({"site": ["b"]}).mean_upper[0] == found.mean_upper["b"]


def test_a_list_of_quantiles_gives_each_with_limits():
    result = fit("size", {"family": "asymmetric_laplace", "quantile": [0.25, 0.75]})
    row = result.predict(TABLE[:1]).iloc[0]
    own = result.groups["0.75"].state.result.parameters["mu"]
    assert [row[f"quantile{end}[0.75]"] for end in ("", "_lower", "_upper")] == approx(
        [own.estimate, own.lower, own.upper]
    )
    with pytest.raises(pmle.PmleError, match="no others or tails"):
        result.predict(above=1)


def test_a_mixture_of_two_columns_has_each_margin():
    table = pd.DataFrame(RNG.normal(size=(120, 2)) + 6 * (np.arange(120) < 50)[:, None])
    table.columns = ["u", "v"]
    result = fit(["u", "v"], {"family": "gaussian_mixture", "components": 2}, table)
    (row,) = result.predict(quantiles=0.3).to_dict("records")
    half = Z[1] * table.v.std(ddof=0) / np.sqrt(120)
    assert row["mean_upper[v]"] == approx(table.v.mean() + half, rel=1e-4)
    level = row["quantile[0.3, v]"]
    assert result.predict(table[:1], below=level).iloc[0, -1] == approx(0.3)
    assert "mean[v]" not in result.predict(table[:1])


def test_the_posterior_predictive_of_a_poisson_is_negative_binomial():
    priors = {"mu": {"family": "gamma", "alpha": 2, "beta": 1}}
    posterior = {"priors": priors, "chains": 2, "draws": 600, "tune": 100}
    result = pmle.fit({"model": {"family": "poisson"}, "posterior": posterior}, [3, 7])
    found = result.predict([4], quantiles=[0.8], below=[0, 1], source="posterior").iloc[0]
    twin = stats.nbinom(12, 3 / 4)
    assert found["quantile[0.8]"] == twin.ppf(0.8)
    assert found["below[0]"] == approx(twin.pmf(0), rel=0.2)
    assert found.log_density == approx(twin.logpmf(4), abs=0.04)
    assert found[LIMITS].tolist() == approx(stats.gamma.interval(0.95, 12, scale=1 / 3), rel=0.1)


def test_the_command_gives_the_same_from_a_saved_run(rates, tmp_path, cli):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    options = ["--quantiles", 0.1, 0.9, "--above", -1, "--above", 5, "--below", 0]
    code, out, _ = cli("predict", rates.save(tmp_path / "run"), tmp_path / "new.csv", *options)
    expected = rates.predict(NEW, quantiles=[0.1, 0.9], above=[-1, 5], below=0)
    assert code == 0
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": [95]}, "between 0 and 1"),
        ({"above": [np.nan]}, "finite numbers"),
        ({"source": "bayes"}, "mle or posterior"),
        ({"source": "posterior"}, "has no posterior"),
    ],
)
def test_a_faulty_option_is_named(rates, options, message):
    with pytest.raises(pmle.PmleError, match=message):
        rates.predict(NEW, **options)


def test_an_untrusted_posterior_predicts_nothing():
    posterior = {"chains": 2, "draws": 30, "tune": 30}
    result = pmle.fit({"model": {"family": "poisson"}, "posterior": posterior}, [3, 7])
    with pytest.raises(pmle.PmleError, match="failed its diagnostics"):
        result.predict([4], source="posterior")
