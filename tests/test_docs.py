"""The examples in the README, the manual and the docstrings run."""

import doctest
import importlib
import re
import shutil
import subprocess
import sys
from itertools import product

import pytest
from matplotlib import pyplot
from models import CONFIGS, ROOT, family, gaussians

import pmle
from pmle.config import load_config, yaml
from pmle.data.roles import roles_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A YAML example without a model is about some other section, and must suit one of these.
MODELS = [family("normal"), [family("normal", mu={"formula": "age"}), gaussians(3)]]
# A page's Python examples may go on from these names.
PRELUDE = """
import numpy as np, pandas as pd, pmle
config = {"model": {"family": "normal"}}
data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=50)})
fit = pmle.fit(config, data)
"""
ROWS = 300


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def yaml_examples():
    """A block that repeats a key lists alternatives, one a line."""
    for page in PAGES:
        for number, block in enumerate(blocks(page, "yaml")):
            keys = re.findall(r"^(\w+):", block, re.MULTILINE)
            for text in block.splitlines() if len(set(keys)) < len(keys) else [block]:
                yield pytest.param(text, id=f"{page.stem}-{number}")


def made_up_table(config, whole, rng):
    """The columns that a config uses. The observations fall in three clear groups."""
    roles = roles_of(load_config(config))
    table = {name: rng.uniform(1, 2, ROWS) for name in roles.columns}
    centres = rng.choice([2.0, 12.0, 30.0], ROWS)
    for name in roles.observed or ["y"]:
        table[name] = rng.poisson(centres) if whole else rng.gamma(4 * centres, 0.25)
    if roles.interval:
        lower, upper = roles.observed
        table[upper] = table[lower] + 1
    for name in filter(None, (roles.event, *roles.labelled)):
        table[name] = rng.integers(0, 2, ROWS)
    if roles.weights:
        table[roles.weights] = rng.integers(1, 4, ROWS)
    return table


def statuses(config, whole, rng):
    """Of the example's fits. Sampling and replicates are cut short."""
    source = config.get("data", {})
    table = None
    if "path" in source and (CONFIGS / source["path"]).exists():
        table = CONFIGS / source["path"]
    elif not {"values", "simulate"} & source.keys():
        table = made_up_table(config, whole, rng)
    if "experiment" in config:
        done = pmle.experiment(config, table, overrides={"experiment.replicates": 2})
        return set(done.fits["status"])
    if "posterior" not in config:
        return {pmle.fit(config, table).status}
    brief = {"posterior.draws": 50, "posterior.tune": 50, "posterior.chains": 2}
    sampled = pmle.fit(config, table, overrides=brief)
    return {sampled.status if "posterior" in sampled.to_dict() else "not sampled"}


@pytest.mark.parametrize("text", list(yaml_examples()))
def test_a_yaml_example_gives_an_estimate(text, rng):
    example = yaml.parse(text, "the example")[0]
    models = [example["model"]] if "model" in example else MODELS
    outcomes = []
    for model, whole in product(models, (False, True)):
        try:
            found = statuses(example | {"model": model}, whole, rng)
        except pmle.PmleError as error:
            found = {str(error)}
        if found <= {"converged", "boundary"}:
            return
        outcomes.append(found)
    pytest.fail(f"It suited no model and table: {outcomes}")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_a_pages_python_examples_run_in_order(page, tmp_path):
    """In a process of its own, since an example may register a family."""
    shutil.copytree(CONFIGS, tmp_path / "configs")
    script = "\n".join([PRELUDE, *blocks(page, "python")])
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "module", ["api", "fitted", "errors", "config.schema", "experiments.outcome", "sklearn"]
)
def test_the_docstrings_examples_hold(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(importlib.import_module(f"pmle.{module}"))
    pyplot.close("all")
    assert outcome.attempted and not outcome.failed


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"
