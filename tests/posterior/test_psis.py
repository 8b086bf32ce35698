import numpy as np
import pytest
from arviz_stats.base import array_stats
from pytest import approx

from pmle.posterior.psis import smoothed_loo


@pytest.mark.parametrize("draws", [30, 225, 226, 4000])
def test_it_gives_the_numbers_of_arviz(draws, rng):
    """From rows that barely matter to ones whose ratios have no mean."""
    residuals = np.linspace(-6, 6, 20)[:, None] + 0.4 * rng.normal(size=draws)
    log_likelihood = -(residuals**2) / 2 - 1000
    ours = smoothed_loo(log_likelihood)
    assert np.array(ours) == approx(np.array(array_stats.loo(log_likelihood[:, None])), abs=1e-8)
    assert ours.pareto_k.min() < 0.7 < ours.pareto_k.max()


def test_a_density_on_its_floor_is_not_smoothed(rng):
    on_floor = np.maximum(rng.normal(size=400), 0)
    found = smoothed_loo(np.stack([on_floor, np.full(400, -3.0)]))
    assert found.elpd == approx([-np.log(np.exp(-on_floor).mean()), -3])
    assert found.pareto_k.tolist() == [0, 0]
