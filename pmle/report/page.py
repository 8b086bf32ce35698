"""The report: one self-contained page."""

import base64
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from pmle.config import yaml
from pmle.report.figures import Picture
from pmle.report.redaction import without_cells, without_source
from pmle.result import summary
from pmle.result.candidates import rivals
from pmle.result.classes import classes
from pmle.result.document import Block, Table, Text
from pmle.result.encoding import Json
from pmle.result.estimates import estimates
from pmle.result.markup import as_html
from pmle.result.numbers import brief, count, fixed
from pmle.result.posterior import posterior
from pmle.result.schema import Result

_MOST_UNFOLDED = 20  # rows of a table, or items of a list
_MOST_UNFOLDED_RESULTS = 60  # of a regression or an experiment, which its reader came for

_EVIDENCE = {
    "score": "The score is checked as a",
    "gain_left": "Log-likelihood that a Newton step could still gain",
    "negative_definite": "The curvature is negative definite",
    "largest_variance_inflation": "Largest variance inflation",
    "pymc_gap": "Largest difference from the PyMC model, for one row",
    "starts": "Starts",
    "starts_reaching_best": "Starts that reached the best maximum",
}


def _diagnostics(result: Result) -> list[Block]:
    def worded(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return brief(value, 2) if isinstance(value, float) else str(value)

    evidence = result.evidence.to_dict()
    rows = [[words, worded(evidence[key])] for key, words in _EVIDENCE.items() if key in evidence]
    blocks: list[Block] = [Table(["Evidence for the verdict", ""], rows)] if rows else []
    if result.posterior:
        rows = [
            [
                label,
                fixed(own.r_hat, 3),
                brief(own.ess_bulk),
                brief(own.ess_tail),
                brief(own.mcse_mean, 2),
            ]
            for label, own in result.posterior.parameters.items()
        ]
        blocks += [
            Text(["Sampler"], "heading"),
            Table(["", "R-hat", "bulk ESS", "tail ESS", "MC error"], rows),
        ]
    return [*summary.checks(result), *blocks]


def _html(block: Block, most: int = _MOST_UNFOLDED) -> str:
    """A long table or list is folded away. <details> opens it again, with no script."""
    shown = as_html([block])
    if isinstance(block, Table):
        size, what = len(block.rows), "rows"
    else:
        size, what = len(block.lines), "lines"
    has_p_values = isinstance(block, Table) and "p" in block.header
    if size <= (_MOST_UNFOLDED_RESULTS if has_p_values else most):
        return shown
    return f"<details><summary>Show all {size:,} {what}</summary>{shown}</details>"


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("pmle.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{name}.html.jinja")


def experiment_page(
    title: str,
    blocks: Sequence[Block],
    pictures: Sequence[tuple[str, bytes]],
    config: Json,
    manifest: Json,
) -> str:
    """`pictures` are PNGs with their captions."""
    options, simulation = manifest["experiment"], config["data"].get("simulate")
    design = count(options["replicates"], "replicate")
    if options["grid"]:
        design += f" for each setting of {' and '.join(options['grid'])}"
    return _template("experiment").render(
        title=title,
        design=f"{design}.",
        tables=Markup("\n".join(_html(block, _MOST_UNFOLDED_RESULTS) for block in blocks)),
        pictures=[(caption, base64.b64encode(png).decode()) for caption, png in pictures],
        config=yaml.dump(without_source(config)),
        manifest=manifest,
        has_data=not simulation or "file" in simulation or manifest["data"]["replaced"],
    )


def page(result: Result, pictures: Sequence[Picture], config: Json, manifest: Json) -> str:
    """`as_html` escapes users' text in the summary's blocks, and the template escapes the rest."""
    result = without_cells(result)
    sections = {
        "classes": [*classes(result), *rivals(result)] if result.classes else [],
        "estimates": estimates(result),
        "posterior": posterior(result),
        "diagnostics": _diagnostics(result),
    }
    return _template("report").render(
        has_data=True,
        title=result.name or summary.headline(result),
        headline=summary.headline(result),
        usable=result.is_usable,
        model=result.model,
        cluster=result.intervals.cluster,
        pictures=[(picture, base64.b64encode(picture.png).decode()) for picture in pictures],
        config=yaml.dump(without_source(config)),
        manifest=manifest,
        verdict=Markup(as_html(summary.verdict(result))),
        **{name: Markup("\n".join(map(_html, blocks))) for name, blocks in sections.items()},
    )
