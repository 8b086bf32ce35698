"""Profile limits of Laplace fits, against SciPy's likelihood."""

import numpy as np
import pandas as pd
import pytest
from models import column, family, fit
from pytest import approx
from scipy import stats


@pytest.mark.parametrize("count", [2, 7, 40])
def test_the_likelihood_ratio_is_critical_at_each_limit(count, rng):
    frame = pd.DataFrame({"y": rng.laplace(50, 3, count).round(1), "n": rng.integers(1, 4, count)})
    result = fit("laplace", frame, data={"weights": "n"}, uncertainty={"level": 0.9})
    y = np.repeat(frame["y"], frame["n"]).to_numpy()
    assert result.to_dict()["intervals"]["method"] == "profile"
    for side, sign in (("lower", -1), ("upper", 1)):
        mu, b = limits = np.array(column(result, side))
        assert (sign * (limits - column(result, "estimate")) > 0).all()
        for best in ((mu, np.abs(y - mu).mean()), (np.median(y), b)):
            drop = result.log_likelihood - stats.laplace.logpdf(y, *best).sum()
            assert 2 * drop == approx(stats.chi2.ppf(0.9, 1))


def test_a_slope_is_profiled_past_the_stretch_between_two_kinks():
    rng = np.random.default_rng(42)
    y, x = rng.gamma(3, size=7), rng.normal(size=7)
    model, frame = family("laplace", mu={"formula": "x"}), pd.DataFrame({"y": y, "x": x})
    result = fit(model, frame, data={"observed": "y"}, uncertainty={"intervals": "profile"})
    for side in ("lower", "upper"):
        rest = y - column(result, side)[1] * x
        drop = result.log_likelihood - stats.laplace.logpdf(rest, *stats.laplace.fit(rest)).sum()
        assert 2 * drop == approx(stats.chi2.ppf(0.95, 1), abs=0.01)
