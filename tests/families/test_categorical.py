import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pmle

COUNTS = pd.Series({"north": 30, "south": 12, "west": 8})
TABLE = pd.DataFrame({"region": COUNTS.index.repeat(COUNTS)})
CONFIG = {"model": {"family": "categorical"}}


def test_estimates_are_the_shares_with_binomial_errors():
    fit, p = pmle.fit(CONFIG, TABLE), COUNTS / 50
    for level, share in p.items():
        row = fit.to_dict()["parameters"][f"p[{level}]"]
        assert (row["estimate"], row["se"]) == approx((share, np.sqrt(share * (1 - share) / 50)))
    assert fit.log_likelihood == approx(COUNTS @ np.log(p))
    assert fit.aic == approx(4 - 2 * fit.log_likelihood)


def test_a_tally_is_the_same_as_its_rows():
    tally = COUNTS.rename_axis("region").reset_index(name="n")
    config = CONFIG | {"data": {"observed": "region", "weights": "n"}}
    assert pmle.fit(config, tally).log_likelihood == approx(pmle.fit(CONFIG, TABLE).log_likelihood)


def test_the_posterior_is_the_conjugate_dirichlet():
    posterior = {"draws": 400, "priors": {"p": {"family": "dirichlet", "a": [1, 1, 20]}}}
    found = pmle.fit(CONFIG | {"posterior": posterior}, TABLE).to_dict()["posterior"]["parameters"]
    means = [row["mean"] for row in found.values()]
    assert means == approx(np.array([31, 13, 28]) / 72, abs=0.01)


def test_a_saved_run_knows_its_levels(tmp_path):
    pmle.fit(CONFIG, TABLE).save(tmp_path / "run")
    loaded = pmle.load(tmp_path / "run")
    new = pd.DataFrame({"region": ["west"]})
    assert loaded.predict(new)["log_density"].item() == approx(np.log(8 / 50))
    assert set(loaded.simulate(200)["region"]) == set(COUNTS.index)
    with pytest.raises(pmle.PmleError, match="never saw"):
        loaded.predict(pd.DataFrame({"region": ["east"]}))
