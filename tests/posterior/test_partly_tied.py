"""Partly tied covariances in the PyMC model, and in the sampler's target."""

import numpy as np
import pandas as pd
import pytest
from models import gaussians
from pytest import approx

from pmle.config.schema import Config
from pmle.fitting import prepare
from pmle.fitting.build import build
from pmle.fitting.selection import choose
from pmle.parallel.workers import Workers
from pmle.posterior.check import check_target
from pmle.posterior.priors import JointPrior
from pmle.posterior.target import Target, interior_start

pytestmark = pytest.mark.usefixtures("as_in_a_fit")
_RNG = np.random.default_rng(3)
_GROUPS = [_RNG.normal(size=(40, 3)) @ _RNG.normal(size=(3, 3)) + 15 * k for k in range(2)]
TABLE = pd.DataFrame(np.vstack(_GROUPS).round(2), columns=["a", "b", "c"])


@pytest.mark.parametrize("code", ["VEI", "EVV", "EVE", "VEV"])
def test_the_pymc_model_and_the_sampler_have_one_posterior(code):
    config = Config.model_validate({"model": gaussians(2, code)})
    solution = choose(config, prepare.read(config, TABLE, Workers()))[1][0]
    point, rows = solution.estimate, solution.dataset.sample
    target = Target(point.objective, rows, JointPrior(solution, {}), *interior_start(point))
    check_target(target, rows)

    built = build(config, TABLE, with_priors=True)
    start = built.initial_point()
    values = built.replace_rvs_by_values(built.free_RVs)
    outputs = [built.logp(), *values]
    evaluate = built.compile_fn(outputs, inputs=built.value_vars, mode="FAST_COMPILE")
    gaps = []
    for shift in (0.0, 0.2):
        logp, w, mu, spread = evaluate({name: x + shift for name, x in start.items()})
        cells = spread[:, *np.triu_indices(3)] if spread.ndim == 3 else spread
        own = np.column_stack([w, mu, cells]).ravel()
        assert shift or own == approx(point.values, rel=1e-5)
        z = np.linalg.solve(target.axes, point.objective.theta_of(own) - target.origin)
        gaps.append(logp - target(z)[0])
    assert gaps[0] == approx(gaps[1], abs=1e-4)
