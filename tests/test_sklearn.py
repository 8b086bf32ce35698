import joblib
import numpy as np
import pandas as pd
import pytest
from models import CONFIGS
from pytest import approx
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from pmle.sklearn import GaussianMixture

GEYSER = pd.read_csv(CONFIGS / "data" / "faithful.csv", dtype=float)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_estimator_checks_of_scikit_learn():
    assert len(check_estimator(GaussianMixture(), on_skip=None)) > 40


@pytest.mark.parametrize("columns", [["waiting"], ["eruptions", "waiting"]], ids=len)
@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_it_stays_at_the_maximum_of_scikit_learn_in_the_given_order(form, columns):
    X = GEYSER[columns]
    means = X.quantile([0.8, 0.2]).to_numpy()
    theirs = mixture.GaussianMixture(
        2, covariance_type=form, means_init=means, tol=1e-13, reg_covar=0, max_iter=999
    ).fit(X)
    starts = {"weights_init": theirs.weights_, "precisions_init": theirs.precisions_}
    ours = GaussianMixture(**theirs.get_params() | starts).fit(X)
    assert ours.converged_ and ours.fit_.bic == approx(theirs.bic(X))
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert getattr(ours, name) == approx(getattr(theirs, name), rel=1e-4)
    assert ours.lower_bound_ == approx(theirs.lower_bound_)
    for method in ("predict", "predict_proba", "score_samples", "aic", "bic"):
        assert getattr(ours, method)(X) == approx(getattr(theirs, method)(X), abs=1e-4)
    assert ours.sample(5)[0].shape == (5, len(columns))


def test_weights_are_repeated_rows(rng):
    weights = rng.integers(3, size=len(GEYSER))
    repeated = np.repeat(GEYSER.to_numpy(), weights, axis=0)
    weighted = GaussianMixture(2).fit(GEYSER, sample_weight=weights)
    plain = GaussianMixture(2).fit(repeated)
    assert weighted.covariances_ == approx(plain.covariances_, rel=1e-5)
    assert weighted.score(GEYSER, sample_weight=weights) == approx(plain.lower_bound_)


def test_every_seen_cell_counts(rng):
    X = GEYSER.mask(rng.random(GEYSER.shape) < 0.2)
    model = GaussianMixture(2).fit(X)
    assert model.score_samples(X).sum() == approx(model.fit_.log_likelihood)
    assert model.predict_proba(X[X.isna().all(axis=1)])[0] == approx(model.weights_)


def test_without_a_maximum_it_warns_and_regularises_or_refuses():
    X = GEYSER.assign(constant=1.0)
    with pytest.warns(ConvergenceWarning, match="constant"):
        model = GaussianMixture().fit(X)
    assert not model.converged_
    assert model.score(X) == approx(mixture.GaussianMixture().fit(X).score(X))
    with pytest.raises(ValueError, match="no maximum-likelihood estimate"):
        GaussianMixture().fit(X, sample_weight=np.full(len(X), 1.5))


def test_a_parallel_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture())
    grid = {"gaussianmixture__n_components": [1, 2]}
    with joblib.parallel_config(backend="threading"):  # a new process would import PyMC again
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(GEYSER)
    assert sorted(np.bincount(search.predict(GEYSER))) == [97, 175]
