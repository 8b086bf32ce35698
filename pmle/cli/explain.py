"""What `pmle check` prints: how a config and its data were understood."""

import numpy as np

from pmle.config.schema import Config
from pmle.errors import listed
from pmle.fitting import prepare
from pmle.fitting.describe import describe, of_quantiles
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.result.document import Block, Table, Text
from pmle.result.numbers import brief, count

_DESCRIBED = 8  # candidates


def explain(config: Config, data: str | None) -> list[Block]:
    with numerics():
        observations = prepare.read(config, data, Workers())
        candidates = prepare.candidates(config, observations)
    roles, frame = observations.roles, observations.table.frame
    uses = {
        "observed": roles.observed,
        "weights": [roles.weights],
        "event": [roles.event],
        "labels": [roles.labels],
        "groups": roles.groups,
        "cluster": [] if roles.cluster in roles.covariates else [roles.cluster],
        "id": roles.carried,
    }
    rows = []
    for name, column in frame[[*roles.columns, *roles.carried]].items():
        use = next((use for use, names in uses.items() if name in names), "covariate")
        seen = (
            f"{brief(np.nanmin(column), 6)} to {brief(np.nanmax(column), 6)}"
            if column.dtype == float and column.notna().any()
            else listed(column.dropna().unique(), 4)
        )
        rows.append([name, use, seen])
    size = count(observations.dataset.total, "observation")
    if observations.shares:
        size = f"{count(observations.shares.rows, 'share')}, which give estimates but no errors,"
    streamed = (
        "; it is streamed, and these ranges are a sample's" if observations.is_streamed else ""
    )
    blocks: list[Block] = [
        Text(["The config and its data are valid."], "title"),
        Text([f"Data: {size} from {observations.table.source}{streamed}."]),
        Table(["column", "use", "values"], rows, (0, 1, 2)),
    ]
    if roles.passed_over:
        blocks.append(Text([f"Not observed, since not numeric: {listed(roles.passed_over)}."]))
    if findings := observations.findings:
        blocks.append(Text([finding.message for finding in findings], "findings"))
    for candidate in candidates[:_DESCRIBED]:
        model = candidate.model
        free = [entry.label for entry in model.entries if entry.fixed is None]
        held = [
            f"{entry.label} = {entry.fixed:g}" for entry in model.entries if entry.fixed is not None
        ]
        described = describe(model, roles)
        if config.quantiles:
            described = of_quantiles(described, config.quantiles)
            held = [own for own in held if not own.startswith("kappa")]
        lines = [f"Model: {model.title}", *described.description]
        lines.append(f"{count(model.free_count, 'free parameter')}: {listed(free)}")
        if held:
            lines.append(f"Fixed: {listed(held)}")
        if candidate.unsuitable:
            lines.append(f"Left out: {candidate.unsuitable}")
        blocks.append(Text(lines))
    if rest := candidates[_DESCRIBED:]:
        titles = listed((candidate.model.title for candidate in rest), 3)
        blocks.append(Text([f"{count(len(rest), 'more candidate')}: {titles}"]))
    return blocks
