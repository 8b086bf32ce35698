"""Data drawn from a model with known values, for `data.simulate`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula
from pmle.config.schema import Censoring, ComponentConfig, Config, ModelConfig, ParameterConfig
from pmle.data.encoder import Encoder, learn
from pmle.data.roles import Roles, roles_of
from pmle.errors import ConfigError, listed, suggest
from pmle.fitting.covariates import AT, Covariates, covariates_of, draw_values, fixed_model
from pmle.io.table import Table
from pmle.model import Model
from pmle.model.declare import read_model
from pmle.seeds import Stream

_SEVERAL = "there are several candidates. Give the one to draw from as `model`."
# Each step has a random stream of its own, so that adding one leaves the others' draws alone.
_OUTCOMES, _COVARIATES, _CENSORING, _GAPS = (), (1,), (2,), (3,)


class Truth(NamedTuple):
    model: Model
    values: Array
    encoder: Encoder  # of the model's own covariates
    covariates: Covariates


class Sample(NamedTuple):
    table: Table  # as the fit sees it
    covariates: Table  # all of them, with no cell emptied


def truth_of(config: Config) -> Truth:
    """The true values are read as fixed ones, so they get the same checks."""
    simulation = config.data.simulate
    assert simulation
    declared = simulation.model or config.model
    if isinstance(declared, list) or isinstance(declared.covariance, list) or _has_counts(declared):
        raise ConfigError(AT, _SEVERAL)
    fitted = roles_of(config)
    own = roles_of(config.model_copy(update={"model": declared}))
    _refuse_what_is_not_drawn(fitted, own)
    columns = own.observed or _unnamed_columns(simulation.parameters.get("mu"), declared)
    roles = Roles(columns, known=own.known, formulas=own.formulas, offsets=own.offsets)
    covariates = covariates_of(config, replace(fitted, observed=columns), roles)
    encoder = example_encoder(replace(roles, exposures=own.exposures), covariates)
    coefficients = {name: value for name, value in simulation.parameters.items() if "[" in name}
    constants = {n: value for n, value in simulation.parameters.items() if n not in coefficients}
    model, *others = read_model(_with_values(declared, constants), AT, encoder)
    if others:
        raise ConfigError(AT, _SEVERAL)
    _check_censoring(simulation.censoring, fitted, model)
    _chances_of_gaps(config, model, covariates)
    return Truth(model, _true_values(model, coefficients), encoder, covariates)


def _unnamed_columns(true_mu: object, declared: ModelConfig) -> tuple[str, ...]:
    """As many as a component's mean has."""
    mu = true_mu or (declared.parameters.get("mu") or ParameterConfig()).fixed
    size = len(mu[0]) if isinstance(mu, list) and mu and isinstance(mu[0], list) else 1
    return ("y",) if size == 1 else tuple(f"y{i}" for i in range(size))


def example_encoder(roles: Roles, covariates: Covariates) -> Encoder:
    """It knows every level, whichever of them a sample happens to have."""
    if not (roles.formulas or roles.offsets):
        return Encoder(roles, {})
    examples = covariates.examples()
    return learn(roles, examples, lambda term: term(examples))[0]


def _refuse_what_is_not_drawn(fitted: Roles, own: Roles) -> None:
    if fitted.by_level or own.by_level:
        raise ConfigError(AT, "levels are not simulated. Make the data with `pmle simulate`.")
    for key, used in (("weights", fitted.weights), ("labels", fitted.labels)):
        if used:
            raise ConfigError(("data", key), f"{key} are not simulated. Remove this.")
    if fitted.interval:
        problem = "interval censoring is not simulated. Name one column, and use data.event."
        raise ConfigError(("data", "observed"), problem)
    if fitted.seen:
        problem = f"simulated events are 1 and 0. Give the name alone, as in event: {fitted.event}."
        raise ConfigError(("data", "event"), problem)
    for text in (*own.formulas, *own.offsets):
        if formula.inspect(text).stateful:
            raise ConfigError(
                AT,
                f"'{text}' takes its knots or scale from each sample, so its coefficients have no "
                "true values. Draw from a `model` with terms such as I(x - 60) and I(x**2).",
            )


def _true_values(model: Model, coefficients: dict[str, object]) -> Array:
    at = (*AT, "parameters")
    with_formula = {p.name for p in model.parameters if p.formula}
    with_formula |= {model.weight_name} if model.mixing.formula else set()
    labels = [e.label for e in model.entries if e.name in with_formula and e.fixed is None]
    for label, value in coefficients.items():
        if label not in labels:
            remedy = "Give values by the parameter's name, in a list for a mixture."
            remedy = suggest(label, labels, "coefficients") if labels else remedy
            raise ConfigError((*at, label), f"the model has no such coefficient. {remedy}")
        if not isinstance(value, int | float):
            raise ConfigError((*at, label), "a coefficient is one number. Give one.")
    values = [coefficients.get(entry.label, entry.fixed) for entry in model.entries]
    if missing := [entry.label for entry, value in zip(model.entries, values) if value is None]:
        raise ConfigError(at, f"{listed(missing)} has no true value. Give one.")
    return np.array(values, float)


def _check_censoring(censoring: Censoring | None, fitted: Roles, model: Model) -> None:
    if censoring is None:
        return
    at = (*AT, "censoring")
    if not fitted.event:
        problem = "the fit must know which rows are censored. Add data.event, as in event: seen."
        raise ConfigError(at, problem)
    if len(model.columns) > 1 or model.is_truncated:
        raise ConfigError(at, "this needs a single column that is not truncated. Remove it.")
    if censoring.random:
        fixed_model(censoring.random, (*at, "random"))


def _chances_of_gaps(config: Config, model: Model, covariates: Covariates) -> dict[str, float]:
    missing = config.data.simulate.missing if config.data.simulate else None
    if not isinstance(missing, dict):
        return dict.fromkeys(model.columns, missing) if missing else {}
    names = [*model.columns, *covariates.names]
    for name in missing:
        if name not in names:
            problem = f"no such column is simulated. {suggest(name, names, 'columns')}"
            raise ConfigError((*AT, "missing", name), problem)
    return missing


def _has_counts(declared: ModelConfig) -> bool:
    return isinstance(declared.components, list) and any(
        isinstance(c, int) for c in declared.components
    )


def _held(declared: ParameterConfig | None, name: str, value: object) -> ParameterConfig:
    if declared and (declared.formula or declared.offset):
        problem = f"{name} has a formula. Give each coefficient, as in {name}[Intercept]: 1."
        raise ConfigError((*AT, "parameters", name), problem)
    if declared and declared.column:
        problem = f"{name} is the column {declared.column}. Give it under covariates."
        raise ConfigError((*AT, "parameters", name), problem)
    return ParameterConfig(fixed=value)


def _with_values(declared: ModelConfig, values: dict[str, object]) -> ModelConfig:
    held = {n: _held(declared.parameters.get(n), n, value) for n, value in values.items()}
    parts = (
        [c for c in declared.components if isinstance(c, ComponentConfig)]
        if isinstance(declared.components, list)
        else []
    )
    if not parts:
        return declared.model_copy(update={"parameters": declared.parameters | held})
    for name, value in values.items():
        if name == "w":
            continue
        del held[name]
        if not isinstance(value, list) or len(value) != len(parts):
            problem = "give one value for each component, and null where it has no such parameter."
            raise ConfigError((*AT, "parameters", name), problem)
        for k, own in enumerate(value):
            given = {} if own is None else {name: _held(parts[k].parameters.get(name), name, own)}
            parts[k] = parts[k].model_copy(update={"parameters": parts[k].parameters | given})
    return declared.model_copy(
        update={"parameters": declared.parameters | held, "components": parts}
    )


def simulated_table(config: Config) -> Table:
    return draw_sample(config, truth_of(config)).table


def draw_sample(config: Config, truth: Truth) -> Sample:
    def stream(step: tuple[int, ...]) -> np.random.Generator:
        return np.random.default_rng([config.seed, Stream.SIMULATED_DATA, *step])

    simulation, roles, model = config.data.simulate, roles_of(config), truth.model
    assert simulation
    covariates = truth.covariates.draw(simulation.n, stream(_COVARIATES))
    y = _outcomes(truth, covariates, stream(_OUTCOMES))
    columns = dict(zip(model.columns, y))
    if roles.event:
        ends = _ends_of_follow_up(simulation.censoring, covariates.frame, stream(_CENSORING))
        ends = np.floor(ends) if model.is_discrete else ends
        columns = {model.columns[0]: np.minimum(y[0], ends), roles.event: 1.0 * (y[0] <= ends)}
    used = [name for name in covariates.frame if name in (*roles.columns, *roles.carried)]
    frame = pd.DataFrame(columns, covariates.frame.index)
    frame[used] = covariates.frame[used]
    rng = stream(_GAPS)
    for name, chance in _chances_of_gaps(config, model, truth.covariates).items():
        is_empty = rng.random(len(frame)) < chance
        if name in frame:
            frame[name] = frame[name].mask(is_empty)
    return Sample(replace(covariates, frame=frame, unnamed=True), covariates)


def _outcomes(truth: Truth, covariates: Table, rng: np.random.Generator) -> Array:
    """(columns, rows)"""
    from pmle.backend.distribution import distribution

    model, values, shape = truth.model, truth.values[None], (1, len(covariates.frame))
    if model.is_truncated and not model.has_covariates:  # saved studies' seeds rest on this way
        return distribution(model, values).marginal(0).draw_by_rejection(rng, shape)[0]
    if not model.has_covariates:
        return distribution(model, values).draw(rng, shape)[0]
    given = distribution(model, values, truth.encoder.rows(covariates))
    try:
        y = given.draw(rng, shape)[0]
    except ValueError:  # NumPy refuses some values, and answers others with NaN
        y = np.array(np.nan)
    if not np.isfinite(y).all():
        raise ConfigError(
            (*AT, "parameters"),
            "with these covariates, some rows' parameters are out of range. Check the covariates, "
            "and that each coefficient is on the scale of its link, such as the logarithm.",
        )
    return y


def _ends_of_follow_up(
    censoring: Censoring | None, covariates: pd.DataFrame, rng: np.random.Generator
) -> Array:
    ends = np.full(len(covariates), np.inf)
    if censoring and censoring.at is not None:
        ends[:] = covariates[censoring.at] if isinstance(censoring.at, str) else censoring.at
    if censoring and censoring.random:
        dropping_out = fixed_model(censoring.random, (*AT, "censoring", "random"))
        ends = np.minimum(ends, draw_values(dropping_out, len(ends), rng))
    return ends
