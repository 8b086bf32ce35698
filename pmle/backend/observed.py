"""The observed variable of the PyMC model, for `build_model` and for the check of every fit.

The variables and data may have leading axes, along which the check holds its points.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from pmle.arrays import Array, Tensor
from pmle.backend import distribution, graphs
from pmle.backend.censoring import log_probability, log_sum, on_rows
from pmle.backend.gaussian.graph import incomplete_normals
from pmle.backend.latent import graph as latent
from pmle.backend.structure import KNOWN_CLASS, LOG_NOISE, WINDOW, Y_UPPER, Source, Structure, Y
from pmle.backend.univariate.rowwise import Part
from pmle.families.family import Family
from pmle.families.links import TRIALS
from pmle.model.mixing import SHARE, WEIGHT

OBSERVED = "y"
Dims = tuple[str, ...] | None

# Written apart from `families.links`, so that the check compares two accounts of each link.
_INVERSE_LINKS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda predictor: predictor,
    "log": pm.math.exp,
    "logit": pm.math.invlogit,
    "probit": lambda predictor: pt.erfc(-predictor / np.sqrt(2)) / 2,
    "cloglog": lambda predictor: -pt.expm1(-pt.exp(predictor)),
}


def observe(structure: Structure, named: Mapping[str, Tensor], dims: Dims = None) -> Tensor:
    """Adds the linear predictors and `y` to the current model. `named` holds all that they read."""
    y, named = named[Y], {**named, **_weights_by_row(structure, named)}
    is_plain = not (structure.has_labels or structure.has_noise)
    if structure.kind == "multivariate normals":
        normals = pm.MvNormal.dist(named["mu"], _covariances(named))
        if structure.has_gaps:
            normals = incomplete_normals(named["mu"], _covariances(named), "cov" in named)
        if not is_plain:
            return mixed(structure, named, pm.logp(normals, y[..., None, :]), dims)
        return pm.Mixture(OBSERVED, named["w"], normals, observed=y, dims=dims)
    if structure.kind == "normals":
        mu, sigma = named["mu"], named["sigma"]
        if not is_plain:
            return mixed(structure, named, pm.logp(pm.Normal.dist(mu, sigma), y[..., None]), dims)
        return pm.NormalMixture(OBSERVED, named["w"], mu, sigma, observed=y, dims=dims)
    if structure.kind == "latent":
        by_class = latent.log_densities(structure.factors, named, y, ~pt.isnan(y))
        return mixed(structure, named, by_class, dims)
    if structure.kind == "categorical":
        p = named["p"]
        if structure.is_mixture:  # a mixture of categorical distributions is one itself
            w = named["w"]
            by_component = p.reshape((*tuple(w.shape), -1))
            p = (w[..., None] * by_component).sum(-2)
        return pm.Categorical(OBSERVED, p, observed=y, dims=dims)
    parameters = _parameters(structure, named, dims)
    if structure.is_censored or structure.is_truncated:
        return _partly_observed(structure, parameters, named, dims)
    components = [*map(_distribution, structure.families, parameters)]
    if not is_plain:
        logs = pt.broadcast_arrays(*(pm.logp(component, y) for component in components))
        return mixed(structure, named, pt.stack(logs, -1), dims)
    if len(components) > 1:
        return pm.Mixture(OBSERVED, named["w"], components, observed=y, dims=dims)
    sized = change_dist_size(components[0], y.shape)
    return pm.modelcontext(None).register_rv(sized, OBSERVED, observed=y, dims=dims)


def _weights_by_row(structure: Structure, named: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """(..., rows, classes), where they differ by row. A class that a label rules out has none."""
    if not (structure.weight_terms or structure.has_labels):
        return {}
    w = named[WEIGHT]
    if structure.weight_terms:
        (classes, terms), design = structure.weight_terms, named[f"{WEIGHT}_design"]
        odds = [(design * w[..., k * terms : (k + 1) * terms]).sum(-1) for k in range(classes - 1)]
        w = pt.special.softmax(pt.stack([pt.zeros_like(odds[0]), *odds], -1), axis=-1)
    if structure.has_labels:
        known = named[KNOWN_CLASS][..., None]
        w = pt.switch((known < 0) | pt.eq(known, pt.arange(w.shape[-1])), w, 0.0)
    return {WEIGHT: w}


def mixed(
    structure: Structure, named: Mapping[str, Tensor], log_densities: Tensor, dims: Dims
) -> Tensor:
    """`y`, from each row's log-density under each component: (..., rows, components)."""
    y = named[Y]
    if structure.has_noise:
        noise = named[LOG_NOISE][..., None] + pt.zeros_like(log_densities[..., :1])
        log_densities = pt.concatenate([log_densities, noise], -1)
    log_joint = pt.log(named[WEIGHT]) + log_densities
    core = "(d)" if y.ndim == log_joint.ndim else "()"
    return pm.CustomDist(
        OBSERVED,
        log_joint,
        y,
        logp=lambda value, log_joint, y: log_sum(log_joint, -1),
        signature=f"(k),{core}->{core}",
        class_name="Mixture",
        observed=y,
        dtype="float64",
        dims=dims,
    )


def implied_weights(structure: Structure, named: Mapping[str, Tensor]) -> Tensor:
    """The weights in the whole population, for a model of shares."""
    window, parameters = [named[name] for name in WINDOW], _parameters(structure, named, None)
    logs = [
        _log_weight(structure, family, named[SHARE][k], parameters[k], window)
        for k, family in enumerate(structure.families)
    ]
    return pt.special.softmax(pt.stack(logs), axis=0)


def _log_weight(
    structure: Structure,
    family: Family,
    share: Tensor,
    parameters: Mapping[str, Tensor],
    window: Sequence[Tensor],
) -> Tensor:
    """log(share / P(window)): the component's weight, up to a factor that all of them have."""
    shape, (lower, upper, *own) = _flat(*window, *(parameters[name] for name in family.parameters))
    given = dict(zip(family.parameters, own))
    inside = log_probability(family, lower, upper, given, structure.has_far_tails).reshape(shape)
    return pt.switch(pt.isinf(inside), -np.inf, pt.log(share) - inside)


def _distribution(family: Family, parameters: Mapping[str, Tensor]) -> Tensor:
    """NumPy only draws with a number of trials that is an integer."""
    trials = [name for name, allowed in family.parameters.items() if allowed is TRIALS]
    whole = {name: parameters[name].astype("int64") for name in trials}
    return graphs.distribution(family, {**parameters, **whole})


def _covariances(named: Mapping[str, Tensor]) -> Tensor:
    if "cov" in named:
        return named["cov"]
    mu, sigma = named["mu"], named["sigma"]
    by_column = sigma if sigma.ndim == mu.ndim else sigma[..., None]
    return pt.sqr(by_column)[..., None] * pt.eye(mu.shape[-1], dtype="float64")


def _parameters(
    structure: Structure, named: Mapping[str, Tensor], dims: Dims
) -> list[dict[str, Tensor]]:
    """By component."""
    parameters = [
        {source.parameter: _parameter(source, named, dims) for source in sources}
        for sources in structure.sources
    ]
    for k in structure.flat:
        parameters[k] = {"lower": pt.maximum(named[WINDOW[0]], 0.0), "upper": named[WINDOW[1]]}
    return parameters


def _parameter(source: Source, named: Mapping[str, Tensor], dims: Dims) -> Tensor:
    variable, elements = named[source.name], source.elements
    if elements is None:
        return variable
    if source.link is None:
        return variable[..., elements.start]
    coefficients = variable[..., elements.start : elements.stop]
    design, offset = named[f"{source.formula}_design"], named[f"{source.formula}_offset"]
    linear = design @ coefficients if variable.ndim == 1 else (design * coefficients).sum(-1)
    predictor = pm.Deterministic(f"{source.formula}_predictor", linear + offset, dims=dims)
    return _INVERSE_LINKS[source.link](predictor)


def _partly_observed(
    structure: Structure,
    parameters: Sequence[Mapping[str, Tensor]],
    named: Mapping[str, Tensor],
    dims: Dims,
) -> Tensor:
    """`pm.Censored` has no intervals, and `pm.Truncated` loses its digits in a far tail."""
    tensors = [named[name] for name in _limits(structure)]
    weight = SHARE if structure.mixes_shares else WEIGHT
    for k, (family, own) in enumerate(zip(structure.families, parameters)):
        tensors.append(
            named[weight][..., k] if structure.is_mixture else pt.constant(np.float64(1))
        )
        tensors += [own[name] for name in family.parameters]
    truncated = "Truncated" if structure.is_truncated else ""
    censored = "Censored" if structure.is_censored else ""
    return pm.CustomDist(
        OBSERVED,
        *tensors,
        logp=partial(_logp, structure),
        random=partial(_draw, structure),
        class_name=truncated + censored,
        observed=named[Y],
        dtype="float64",
        dims=dims,
    )


def _limits(structure: Structure) -> list[str]:
    """The names of the distribution's first arguments."""
    upper = [Y_UPPER] if structure.is_censored else []
    return [*upper, *WINDOW] if structure.is_truncated else upper


def _by_component(
    families: Sequence[Family], arguments: Sequence[Tensor]
) -> list[tuple[Family, Tensor, dict[str, Tensor]]]:
    """Each family with its weight and parameters, from the flat arguments of the distribution."""
    remaining = iter(arguments)
    return [
        (family, next(remaining), {name: next(remaining) for name in family.parameters})
        for family in families
    ]


def _logp(structure: Structure, y: Tensor, *arguments: Tensor) -> Tensor:
    """A row is censored to (y, upper] where the two differ."""
    first = len(_limits(structure))
    limits, mixture = arguments[:first], arguments[first:]
    window = limits[-2:] if structure.is_truncated else ()

    # From here on each component's weight is a logarithm, since it can underflow.
    components, mixture = _by_component(structure.families, mixture), ()
    for family, weight, given in components:
        if structure.mixes_shares:
            mixture += (_log_weight(structure, family, weight, given, window), *given.values())
        else:
            mixture += (pt.log(weight), *given.values())

    def summed(term: Callable[..., Tensor], own: Sequence[Tensor]) -> Tensor:
        components = _by_component(structure.families, own)
        logs = [log_weight + term(family, given) for family, log_weight, given in components]
        return logs[0] if len(logs) == 1 else log_sum(pt.stack(logs), 0)

    def density(y: Tensor, *own: Tensor) -> Tensor:
        return summed(lambda family, given: pm.logp(graphs.distribution(family, given), y), own)

    def probability(lower: Tensor, upper: Tensor, *own: Tensor) -> Tensor:
        def term(family: Family, given: Mapping[str, Tensor]) -> Tensor:
            return log_probability(family, lower, upper, given, structure.has_far_tails)

        return summed(term, own)

    if structure.is_censored:
        lower, upper = y, limits[0]
        if window:
            lower, upper = pt.maximum(lower, window[0]), pt.minimum(upper, window[1])
        shape, (exact, value, lower, upper, *own) = _flat(
            pt.eq(y, limits[0]), y, lower, upper, *mixture
        )
        logp = on_rows(exact, density, [value, *own], pt.zeros_like(value))
        logp = on_rows(~exact, probability, [lower, upper, *own], logp).reshape(shape)
    else:
        logp = density(*pt.broadcast_arrays(y, *mixture))
    if not window or structure.mixes_shares:
        return logp
    shape, vectors = _flat(*window, *mixture)
    return logp - probability(*vectors).reshape(shape)


def _flat(*tensors: Tensor) -> tuple[tuple[Tensor, ...], list[Tensor]]:
    """Their common shape, and each of them as a vector of that size."""
    full = pt.broadcast_arrays(*tensors)
    lengths = zip(full[0].type.shape, tuple(full[0].shape))
    shape = tuple(1 if known == 1 else length for known, length in lengths)
    return shape, [tensor.ravel() for tensor in full]


def _draw(
    structure: Structure, *arguments: Array, rng: np.random.Generator, size: tuple[int, ...]
) -> Array:
    """Draws are truncated, but not censored."""
    cells = [np.broadcast_to(argument, size).reshape(1, -1) for argument in arguments]
    cells = cells[structure.is_censored :]
    window = (cells.pop(0), cells.pop(0)) if structure.is_truncated else None
    components = _by_component(structure.families, cells)
    total = sum(weight for _, weight, _ in components)  # below 1 where a label rules some out
    with np.errstate(all="ignore"):
        parts = [Part(f, own, log_weight=np.log(weight / total)) for f, weight, own in components]
        if window and structure.mixes_shares:
            mixture = distribution.mixed_by_shares(parts, window)
        else:
            mixture = distribution.Univariate(parts, window)
        return mixture.draw(rng, cells[0].shape).reshape(size)
