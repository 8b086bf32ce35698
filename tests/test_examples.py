"""The example configs and the notebooks run."""

import json
import re

import nbclient
import nbformat
import pytest
from models import CONFIGS, ROOT

import pmle
from pmle.config import yaml


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_runs(config, cli):
    code, out, err = cli("fit", config, "--json")
    assert (code, err) == (0, "")
    fit = pmle.fit(config)
    assert json.loads(out) == fit.to_dict()
    code, checked, _ = cli("check", config)
    assert code == 0
    assert max(map(len, f"{fit}\n{checked}".splitlines())) <= 80


def test_the_readme_shows_the_real_output():
    """The last digits of a posterior's lines depend on the machine."""
    readme = (ROOT / "README.md").read_text()
    config = yaml.parse(re.findall(r"```yaml\n(.*?)```", readme, re.DOTALL)[1], "README")[0]
    printed = str(pmle.fit(config, CONFIGS / config["data"]["path"])).splitlines()
    shown = re.findall(r"```text\n(.*?)```", readme, re.DOTALL)[0].splitlines()
    exact = [line for line in shown if line != "..." and not line.startswith(" " * 10)]
    assert len(exact) > 5 and set(exact) <= set(printed)


@pytest.mark.parametrize(
    "notebook", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_every_notebook_runs(notebook, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    saved = nbformat.read(notebook, 4)
    if "jitter=" in notebook.read_text("utf-8"):
        pytest.importorskip("pymc", "6.5", reason="the notebook shows its newer find_MAP")
    assert any(
        "image/png" in out.get("data", ())
        for cell in saved.cells
        for out in cell.get("outputs", ())
    )
    nbclient.execute(saved, cwd=notebook.parent, timeout=300)
