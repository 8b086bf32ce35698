"""The posterior of a truncated mixture's weights, which follow from each draw of its shares."""

from dataclasses import replace

import numpy as np

from pmle.backend.distribution import population_weights
from pmle.model import Model
from pmle.posterior.marginals import marginals_of
from pmle.posterior.sampler import Draws
from pmle.result.schema import Difference, Result


def with_weights(result: Result, model: Model, draws: Draws | None) -> Result:
    """Adds each weight whose estimate has an error. The shares carry the comparison."""
    if not (model.mixes_shares and result.posterior and draws):
        return result
    labels = [entry.label for entry in model.implied_entries]
    by_component = np.moveaxis(population_weights(model, draws.values), -1, 0)
    known = {label: own for label, own in zip(labels, by_component) if result.parameters[label].se}
    if not known:
        return result
    sampled = result.posterior
    marginals = {**sampled.parameters, **marginals_of(known, result.intervals.level)}
    differences = {**sampled.comparison.parameters, **dict.fromkeys(known, Difference(None, None))}
    sampled = replace(
        sampled,
        parameters={label: marginals[label] for label in result.parameters if label in marginals},
        comparison=replace(sampled.comparison, parameters=differences),
    )
    return replace(result, posterior=sampled)
