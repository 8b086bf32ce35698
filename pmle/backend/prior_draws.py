"""Many draws from the priors at once. `priors.prior_draw` is one draw, as a graph of PyMC's."""

from collections import defaultdict

import numpy as np
import pymc as pm

from pmle.arrays import Array
from pmle.backend import graphs
from pmle.backend.form_prior import ORIENTATION, SHAPE, VOLUME, copies
from pmle.backend.gaussian.floor import is_above
from pmle.families.priors import PRIORS, WITHOUT_CDF
from pmle.model import Model
from pmle.model.priors import FormPrior, Prior, Priors
from pmle.model.variables import is_free, partly_tied, simplexes, variables

_ROUNDS = 30  # of drawing again those that a floor or a bound leaves out


def draw_priors(model: Model, priors: Priors, rng: np.random.Generator, count: int) -> Array:
    """(count, entries). NaN for an entry whose prior is improper, or is a product of two."""
    values = _unrestricted(model, priors, rng, count)
    named = [variable.positions for variable in variables(model).values()]
    for _ in range(_ROUNDS):
        refused = [~_is_allowed(model, values, positions) for positions in named]
        if not np.any(refused):
            return values
        again = _unrestricted(model, priors, rng, count)
        for positions, which in zip(named, refused):
            allowed = again[_is_allowed(model, again, positions)][: which.sum()]
            rows = np.flatnonzero(which)[: len(allowed)]
            values[np.ix_(rows, positions.ravel())] = allowed[:, positions.ravel()]
    for positions in named:
        if not _is_allowed(model, values, positions).all():
            values[:, positions] = np.nan
    return values


def _is_allowed(model: Model, values: Array, positions: Array) -> Array:
    """For each draw of one variable."""
    lower, upper = np.array([model.entries[i].limits for i in positions.flat]).T
    own = values[:, positions.ravel()]
    allowed = ~((own < lower) | (own > upper)).any(1)
    if positions.ndim == 3 and model.least_spreads.any():
        allowed &= is_above(values[:, positions], np.diag(model.least_spreads**2)).all(1)
    return allowed


def _unrestricted(model: Model, priors: Priors, rng: np.random.Generator, count: int) -> Array:
    entries = model.entries
    values = np.tile(np.array([entry.fixed for entry in entries], float), (count, 1))
    for i in np.flatnonzero(is_free(model)):  # a flat prior is proper between finite limits
        ends = np.clip(entries[i].limits, entries[i].range.lower, entries[i].range.upper)
        if np.isfinite(ends).all():
            values[:, i] = rng.uniform(ends[0], ends[1], count)
    drawn = [prior.positions[0] for prior in priors.scalars]
    combinations = np.eye(len(entries))
    for prior in priors.scalars:
        combinations[prior.positions[0], list(prior.positions)] = prior.coefficients
    subjects = _subjects(model, priors.scalars, rng, count)
    values[:, drawn] = np.linalg.solve(combinations[np.ix_(drawn, drawn)], subjects.T).T
    totals = {int(positions[0]): total for positions, total in simplexes(model)}
    for simplex in priors.simplexes:
        shares = totals[simplex.positions[0]] * rng.dirichlet(simplex.a, count)
        values[:, simplex.positions] = np.nan if set(simplex.positions) & set(drawn) else shares
    for correlation in priors.correlations:
        spreads = np.sqrt(values[:, correlation.variances])
        matrices = _correlations(rng, (count,), spreads.shape[1])
        is_product = set(correlation.positions.flat) & set(drawn) - set(correlation.variances)
        matrices *= np.nan if is_product else spreads[:, None] * spreads[..., None]
        values[:, correlation.positions] = matrices
    for form in priors.forms:
        values[:, form.positions] = _partly_tied(form, rng, count)
    sources = model.sources.copy()
    sources[partly_tied(model)] = partly_tied(model)
    return values[:, sources]


def _subjects(
    model: Model, scalars: tuple[Prior, ...], rng: np.random.Generator, count: int
) -> Array:
    """(count, priors): what each prior is about, drawn by PyMC with alike priors side by side."""
    alike = defaultdict(list)
    for column, prior in enumerate(scalars):
        within = np.clip(model.entries[prior.positions[0]].limits, *prior.limits)
        alike[prior.family, *within].append(column)
    subjects = np.empty((count, len(scalars)))
    with graphs.building():
        for (family, *limits), columns in alike.items():
            pymc_class, names, _ = PRIORS[family]
            parameters = {
                name: np.array([scalars[j].parameters[name] for j in columns]) for name in names
            }
            make, shape = getattr(pm, pymc_class).dist, (count, len(columns))
            distribution = make(**parameters, shape=shape)
            if np.isfinite(limits).any() and family not in WITHOUT_CDF:
                ends = (end if np.isfinite(end) else None for end in limits)
                distribution = pm.Truncated.dist(make(**parameters), *ends, shape=shape)
            subjects[:, columns] = pm.draw(distribution, random_seed=rng)
    return subjects


def _correlations(rng: np.random.Generator, shape: tuple[int, ...], columns: int) -> Array:
    """Uniform, as those of a Wishart matrix with columns + 1 degrees of freedom are."""
    factor = rng.standard_normal((*shape, columns, columns + 1))
    factor /= np.linalg.norm(factor, axis=-1, keepdims=True)
    return factor @ factor.mT


def _partly_tied(prior: FormPrior, rng: np.random.Generator, count: int) -> Array:
    """(count, components, ...), in the shape of `cov` or `sigma`."""
    columns = len(prior.least)
    of_volume, of_shape, of_frame = (
        (count, copies(prior, aspect)) for aspect in (VOLUME, SHAPE, ORIENTATION)
    )
    volumes = rng.normal(prior.volume, prior.volume_sd, (*of_volume, 1))
    shapes = rng.normal(prior.shape, prior.shape_sd, (*of_shape, columns))
    spreads = np.exp(volumes + shapes - shapes.mean(-1, keepdims=True))
    if prior.positions.ndim == 2:
        return spreads
    if prior.form.has_axes:
        axes = np.linalg.qr(rng.standard_normal((*of_frame, columns, columns)))[0]
        return (axes * spreads[..., None, :] ** 2) @ axes.mT
    unit = _correlations(rng, of_frame, columns)
    unit /= np.linalg.det(unit)[..., None, None] ** (1 / columns)
    return unit * spreads[..., None] * spreads[..., None, :]
