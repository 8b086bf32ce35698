"""The result as strict JSON."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

FORMAT = 1
Json = dict[str, Any]


def plain(value: Any) -> Any:
    """Built-in types only, with None for any number that is not valid."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def parameter_rows(result: Json) -> Iterator[Json]:
    """The tidy table: a row for each parameter or derived quantity, of each group."""
    for group, own in result.get("groups", {}).items():
        for row in parameter_rows(own):
            yield {
                "group": group,
                "status": own["status"],
                "n_observations": own["n_observations"],
                **row,
            }
    posterior = result.get("posterior", {})
    for label, numbers in {**result["parameters"], **result.get("derived", {})}.items():
        row = {
            "parameter": label,
            **{name: numbers[name] for name in ("estimate", "se", "lower", "upper")},
        }
        for name, number in posterior.get("parameters", {}).get(label, {}).items():
            row[name if name.startswith(("r_hat", "ess", "mcse")) else f"posterior_{name}"] = number
        yield row | posterior.get("comparison", {}).get("parameters", {}).get(label, {})


def spreadsheet_safe(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        try:
            float(cell)
        except ValueError:
            return f"'{cell}"
    return cell
