"""scikit-learn's `GaussianMixture`, fitted by pmle. It needs the extra `pmle[sklearn]`."""

import warnings
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, optimize, special, stats
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pmle import api
from pmle.arrays import Array
from pmle.errors import PmleError
from pmle.fitted import Fit
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.result.encoding import or_nan
from pmle.status import USABLE

__all__ = ["GaussianMixture"]

_MAX_REPEATED_CELLS = 100_000_000  # 800 MB, when weights are written out as repeated rows


class GaussianMixture(mixture.GaussianMixture):
    """A Gaussian mixture with scikit-learn's interface, and pmle's search and verdict.

    Beyond `sklearn.mixture.GaussianMixture`, it takes `sample_weight` and NaN cells. Where pmle
    has no estimate, as for a constant column, it warns and gives scikit-learn's regularised fit.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical"}
    random_state : int, RandomState or None
        The seed of the search, which is 0 for None, and the source of `sample`.
    weights_init, means_init, precisions_init : array, optional
        One more start for the search. The components come in the order of `means_init`, and
        otherwise by ascending mean of the first column.
    tol, reg_covar, max_iter, n_init, init_params, warm_start, verbose, verbose_interval
        They act on the regularised fit alone.

    Attributes
    ----------
    fit_ : pmle.Fit or None
        The verdict, standard errors and plots. None if pmle refused the data.
    converged_ : bool
        Whether the parameters are a checked maximum of the likelihood.
    n_iter_ : int
        How many starts were searched, or the iterations of the regularised fit.
    weights_, means_, covariances_, precisions_, precisions_cholesky_, lower_bound_
        As in scikit-learn.

    Examples
    --------
    >>> import numpy as np
    >>> from pmle.sklearn import GaussianMixture
    >>> rng = np.random.default_rng(0)
    >>> X = np.r_[rng.normal(0, 1, (50, 2)), rng.normal(6, 1, (50, 2))]
    >>> model = GaussianMixture(n_components=2).fit(X)
    >>> model.predict([[0.0, 0.0], [np.nan, 6.0]]).tolist(), model.fit_.status
    ([0, 1], 'converged')
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.array_api_support = False
        return tags

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Finds the maximum of the likelihood.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            NaN is a missing cell.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            How often each row counts.

        Returns
        -------
        self
        """
        self._validate_params()
        cells = validate_data(
            self, X, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=2
        )
        if len(cells) < self.n_components:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {self.n_components}, "
                f"n_samples = {len(cells)}"
            )
        weights = _checked_weights(sample_weight, len(cells))
        starts = self._starts(cells.shape[1])
        self.fit_: Fit | None = None
        try:
            self.fit_ = self._maximised(cells, weights, starts)
        except PmleError as refusal:
            self._regularise(cells, weights, str(refusal))
            return self
        if self.fit_.status in USABLE:
            self._set_attributes(self.fit_)
        else:
            self._regularise(cells, weights, self.fit_.findings[0]["message"])
        return self

    def fit_predict(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, and then `predict` on the same rows."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest component of each row of X, given its seen cells: (n_samples,)."""
        return self._log_joint(X).argmax(1)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each component's probability for each row of X: (n_samples, n_components)."""
        return special.softmax(self._log_joint(X), axis=1)

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-density of the seen cells in each row of X: (n_samples,)."""
        return special.logsumexp(self._log_joint(X), axis=1)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean of `score_samples`, weighted by `sample_weight`."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=_checked_weights(sample_weight, len(scores))))

    def _starts(self, columns: int) -> dict[str, Array]:
        """The `*_init` arguments, by pmle's names."""
        count, starts = self.n_components, {}
        if self.weights_init is not None:
            starts["w"] = _of_shape(self.weights_init, (count,), "weights_init")
        if self.means_init is not None:
            starts["mu"] = _of_shape(self.means_init, (count, columns), "means_init")
        if self.precisions_init is not None:
            shape = self._from_matrices(np.empty((count, columns, columns))).shape
            precisions = _of_shape(self.precisions_init, shape, "precisions_init")
            cov = np.linalg.inv(self._as_matrices(precisions, columns))
            if columns > 1 and self.covariance_type in ("full", "tied"):
                starts["cov"] = (cov + cov.mT) / 2
            else:
                sigma = np.sqrt(cov.diagonal(0, 1, 2))
                starts["sigma"] = sigma[:, :1] if self.covariance_type == "spherical" else sigma
        return starts

    def _maximised(self, cells: Array, weights: Array | None, starts: dict[str, Array]) -> Fit:
        names = list(getattr(self, "feature_names_in_", (f"x{i}" for i in range(cells.shape[1]))))
        frame = pd.DataFrame(cells, columns=names)
        data: dict[str, object] = {"observed": names}
        if weights is not None:
            column = "sample_weight_" if "sample_weight" in names else "sample_weight"
            data["weights"] = column
            frame[column] = weights
        seed = self.random_state or 0
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        model = {
            "family": "gaussian_mixture",
            "components": self.n_components,
            "covariance": self.covariance_type,
            "parameters": {
                name: {"start": start[:, 0] if start.shape[1:] == (1,) else start}
                for name, start in starts.items()
            },
        }
        return api.fit({"seed": seed, "data": data, "model": model}, frame)

    def _set_attributes(self, fit: Fit) -> None:
        state = fit.state
        found: Gaussians = GaussianStructure(state.model).from_values(state.values)
        if self.means_init is not None:
            gaps = np.asarray(self.means_init)[:, None] - found.mu
            distances = (gaps**2 / found.variances).sum(-1)
            found = found.take(optimize.linear_sum_assignment(distances)[1])
        identity = np.eye(self.n_features_in_)
        lower = np.linalg.cholesky(found.cov)
        roots = np.array([linalg.solve_triangular(own, identity, lower=True).T for own in lower])
        self.weights_, self.means_ = found.w.copy(), found.mu.copy()
        self.covariances_ = self._from_matrices(found.cov)
        self.precisions_cholesky_ = self._from_matrices(roots)
        self.precisions_ = self._from_matrices(roots @ roots.mT)
        self.converged_, self.n_iter_ = True, state.result.evidence.starts or 1
        self.lower_bound_ = or_nan(fit.log_likelihood) / state.result.n_observations
        self.lower_bounds_ = [self.lower_bound_]

    def _regularise(self, cells: Array, weights: Array | None, reason: str) -> None:
        """scikit-learn adds `reg_covar` to each variance, and so has an answer for any data."""
        problem = f"pmle has no maximum-likelihood estimate. {reason}"
        can_repeat = weights is None or (
            not (weights % 1).any() and weights.sum() * cells.shape[1] <= _MAX_REPEATED_CELLS
        )
        if np.isnan(cells).any() or not can_repeat:
            raise ValueError(problem)
        if weights is not None:
            cells = np.repeat(cells, weights.astype(int), axis=0)
        plain = mixture.GaussianMixture(**self.get_params()).fit(cells)
        for name, fitted in vars(plain).items():
            if name.endswith("_"):
                setattr(self, name, fitted)
        self.converged_ = False
        message = f"{problem} This is scikit-learn's fit, which depends on reg_covar."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _from_matrices(self, matrices: Array) -> Array:
        """(components, columns, columns) -> scikit-learn's shape for this `covariance_type`."""
        diagonals = matrices.diagonal(0, 1, 2)
        shaped = {
            "full": matrices,
            "tied": matrices[0],
            "diag": diagonals,
            "spherical": diagonals[:, 0],
        }
        return shaped[self.covariance_type].copy()

    def _as_matrices(self, shaped: Array, columns: int) -> Array:
        if self.covariance_type in ("diag", "spherical"):
            return shaped.reshape(self.n_components, -1, 1) * np.eye(columns)
        return np.broadcast_to(shaped, (self.n_components, columns, columns))

    def _log_joint(self, X: ArrayLike) -> Array:
        """From the public attributes, which callers may set, and not from `fit_`."""
        check_is_fitted(self)
        cells = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        covariances = self._as_matrices(self.covariances_, cells.shape[1])
        log_joint = np.tile(np.log(self.weights_), (len(cells), 1))
        is_seen = ~np.isnan(cells)
        patterns = pd.DataFrame(np.packbits(is_seen, axis=1))
        for rows in patterns.groupby(list(patterns)).indices.values():
            seen = np.flatnonzero(is_seen[rows[0]])
            if not len(seen):
                continue
            values = cells[np.ix_(rows, seen)]
            for k, (mean, cov) in enumerate(zip(self.means_, covariances)):
                root = stats.Covariance.from_cholesky(np.linalg.cholesky(cov[np.ix_(seen, seen)]))
                log_joint[rows, k] += stats.multivariate_normal.logpdf(values, mean[seen], root)
        return log_joint


def _of_shape(given: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    array = check_array(given, dtype=float, ensure_2d=False, allow_nd=True, input_name=name)
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}. Give it the shape {shape}.")
    return array


def _checked_weights(sample_weight: ArrayLike | None, count: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = _of_shape(sample_weight, (count,), "sample_weight")
    if (weights < 0).any() or not weights.any():
        raise ValueError("sample_weight counts rows: give weights of 0 or more, and not all zero.")
    return weights
