"""A result as a tidy table."""

from collections.abc import Iterator

from pmle.result.encoding import Json
from pmle.result.schema import Result

_DIAGNOSTICS = ("r_hat", "ess_bulk", "ess_tail", "mcse_mean")  # these columns need no prefix


def term_rows(result: Result) -> Iterator[Json]:
    """A row for each tested term, of each group."""
    for name, group in result.groups.items():
        yield from ({"group": name} | row for row in term_rows(group))
    for label, test in result.terms.items():
        yield {"term": label, **test.to_dict()}


def parameter_rows(result: Result) -> Iterator[Json]:
    """A row for each parameter or derived quantity, of each group."""
    for name, group in result.groups.items():
        about = {"group": name, "status": group.status, "n_observations": group.n_observations}
        yield from (about | row for row in parameter_rows(group))
    posterior = result.posterior
    for label, own in result.quantities.items():
        row = {
            "parameter": label,
            "estimate": own.estimate,
            "se": own.se,
            "lower": own.lower,
            "upper": own.upper,
        }
        if own.sandwich_se is not None:
            row["sandwich_se"] = own.sandwich_se
        if own.p_value is not None:
            row["p_value"] = own.p_value
        if ratio := own.ratio:
            row |= {"ratio": ratio.estimate, "ratio_lower": ratio.lower, "ratio_upper": ratio.upper}
        if posterior and label in posterior.quantities:
            for name, number in posterior.quantities[label].to_dict().items():
                row[name if name in _DIAGNOSTICS else f"posterior_{name}"] = number
            row |= posterior.comparison.parameters[label].to_dict()
        yield row
