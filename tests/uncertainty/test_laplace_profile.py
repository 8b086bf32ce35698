"""The closed form of a Laplace profile, against SciPy's likelihood."""

import numpy as np
import pandas as pd
import pytest
from models import column, fit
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
