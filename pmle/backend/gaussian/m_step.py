"""The likeliest covariances of each form (Celeux and Govaert, 1995).

Where that has no closed form, one round of the iteration is made from the previous covariances.
The likelihood still never falls, and EM's own steps finish the iteration.
"""

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.e_step import whitener
from pmle.model.covariance import CovarianceForm

_HALVINGS = 4  # of a turn of the common axes that does not gain


def likeliest(form: CovarianceForm, scatter: Array, sizes: Array, previous: Array) -> Array:
    """From each component's scatter (..., K, d, d) and size (..., K)."""
    columns = scatter.shape[-1]
    if form.is_partly_tied:
        # Components of one shape have volumes in proportion to their traces.
        volumes = np.trace(previous, axis1=-2, axis2=-1) if form.code[0] == "V" else 1 + 0 * sizes
        return _partly_tied(form, scatter, sizes, volumes, previous)
    if form.is_tied:
        scatter, sizes = scatter.sum(-3, keepdims=True), sizes.sum(-1, keepdims=True)
    cov = scatter / sizes[..., None, None]
    if form.is_correlated(columns):
        return cov
    variances = cov.diagonal(0, -2, -1)
    if form.is_spherical:
        variances = variances.mean(-1, keepdims=True)
    return variances[..., None] * np.eye(columns)


def _partly_tied(
    form: CovarianceForm, scatter: Array, sizes: Array, volumes: Array, previous: Array
) -> Array:
    orientation = form.code[2]
    if orientation == "I":
        variances = _along_axes(form, scatter.diagonal(0, -2, -1), sizes, volumes)
        return variances[..., None] * np.eye(scatter.shape[-1])
    if not form.has_axes:
        return _of_whole_shapes(form, scatter, sizes, volumes)
    if orientation == "V":
        squares, axes = principal_axes(scatter)
    else:
        axes = common_axes(previous)
        variances = _along_axes(form, squares_along(axes, scatter), sizes, volumes)
        axes = _turned(axes, scatter, 1 / variances)
        squares = squares_along(axes, scatter)
    return (axes * _along_axes(form, squares, sizes, volumes)[..., None, :]) @ axes.mT


def _mean(by_axis: Array) -> Array:
    """Along the last axis, as a product: NumPy's own mean of a few numbers is ten times slower."""
    return by_axis @ np.full(by_axis.shape[-1], 1 / by_axis.shape[-1])


def _volumes(form: CovarianceForm, squares: Array, sizes: Array) -> Array:
    """`squares` are each component's mean sum of squares, measured against its shape."""
    if form.code[0] == "V":
        return squares / sizes
    return squares.sum(-1, keepdims=True) / sizes.sum(-1, keepdims=True) + 0 * sizes


def _along_axes(form: CovarianceForm, squares: Array, sizes: Array, volumes: Array) -> Array:
    """The variances along known axes, from the sums of squares (..., K, d) along them."""
    shape = squares
    if form.code[1] == "E":
        shape = (squares / volumes[..., None]).sum(-2, keepdims=True)
    shape = shape / np.exp(_mean(np.log(shape)))[..., None]
    return shape * _volumes(form, _mean(squares / shape), sizes)[..., None]


def _of_whole_shapes(form: CovarianceForm, scatter: Array, sizes: Array, volumes: Array) -> Array:
    """Shape and orientation are both shared or both free, so they need not be told apart."""
    if form.code[1] == "V":
        squares = np.exp(np.linalg.slogdet(scatter)[1] / scatter.shape[-1])
        return scatter * (_volumes(form, squares, sizes) / squares)[..., None, None]
    shape = (scatter / volumes[..., None, None]).sum(-3, keepdims=True)
    root = whitener(shape, True)
    squares = (root.mT @ root * scatter).sum(-1).mean(-1)
    return shape * _volumes(form, squares, sizes)[..., None, None]


def principal_axes(matrices: Array) -> tuple[Array, Array]:
    """Ascending. Unlike LAPACK, it gives NaN for a bad matrix in a batch."""
    is_defined = np.isfinite(matrices).all((-1, -2))[..., None]
    values, axes = np.linalg.eigh(np.where(is_defined[..., None], matrices, 0))
    return np.where(is_defined, values, np.nan), axes


def common_axes(cov: Array) -> Array:
    """(..., 1, d, d), for matrices that share their axes.

    Any blend has those axes too. An uneven one keeps them apart where shapes mirror each other.
    """
    blend = np.sqrt(np.arange(1, cov.shape[-3] + 1)) / np.trace(cov, axis1=-2, axis2=-1)
    return principal_axes((blend[..., None, None] * cov).sum(-3, keepdims=True))[1]


def squares_along(axes: Array, matrices: Array) -> Array:
    return np.einsum("...ij,...ij->...j", axes, matrices @ axes)


def _turned(axes: Array, scatter: Array, precisions: Array) -> Array:
    """Common axes that fit better, by the turns in each plane of Flury and Gautschi (1986).

    All planes turn at once, which can overshoot, so a turn that does not gain is halved.
    """
    within, eye = axes.mT @ scatter @ axes, np.eye(axes.shape[-1])
    squares = within.diagonal(0, -2, -1)
    contrast = precisions[..., None, :] - precisions[..., None]
    sine = (contrast * within).sum(-3, keepdims=True)
    cosine = (contrast * (squares[..., None] - squares[..., None, :])).sum(-3, keepdims=True) / 2
    angles = np.arctan2(-sine, cosine)
    half_turns = np.where(
        np.isfinite(angles) & ~np.tri(len(eye), dtype=bool), np.tan(angles / 4), 0
    )
    half_turns = half_turns - half_turns.mT
    least, best = (squares * precisions).sum((-1, -2)), np.broadcast_to(eye, axes.shape)
    is_open = np.isfinite(least)
    for _ in range(_HALVINGS):
        turn = 2 * np.linalg.inv(eye - half_turns) - eye
        gains = is_open & ((squares_along(turn, within) * precisions).sum((-1, -2)) <= least)
        best = np.where(gains[..., None, None, None], turn, best)
        is_open = is_open & ~gains
        if not is_open.any():
            break
        half_turns = half_turns / 2
    return axes @ best
