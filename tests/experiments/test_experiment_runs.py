"""An experiment's folder is a run."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from models import ROOT, family

import pmle

RELEASED = ROOT / "tests" / "saved_runs" / "experiment"
ITS_CONFIG = {
    "name": "A small study",
    "data": {"simulate": {"n": 10, "parameters": {"mu": 3, "sigma": 2}}},
    "model": {"family": "normal"},
    "uncertainty": {"derived": {"quantiles": [0.9]}},
    "experiment": {"replicates": 3, "grid": {"data.simulate.n": [10, 40]}},
}
MARKUP = "<script>alert(1)</script>"


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """They take most of the time, and other tests draw them."""
    monkeypatch.setattr("pmle.experiments.save.png", lambda figure: b"")
    monkeypatch.setattr("pmle.experiments.outcome.Experiment.draw", lambda *given: None)


def test_a_run_is_shown_and_repeated(tmp_path, cli):
    file, run = tmp_path / "rows.csv", tmp_path / "run"
    pd.DataFrame({"y": [1, 2, 4, 7], "g": ["=1+1", MARKUP] * 2}).to_csv(file, index=False)
    config = {"name": MARKUP, "data": {"group_by": "g"}, "model": family("poisson")}
    config["experiment"] = {"grid": {"name": ["@x", "$\\frac$"]}}
    done = pmle.experiment(config, file, out=run)
    assert cli("show", run)[:2] == (0, f"{done}\n")
    assert json.loads(cli("show", run, "--json")[1]) == done.to_dict()
    page = (run / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and str(tmp_path) not in page
    assert {"'@x", "'=1+1"} <= set(pd.read_csv(run / "fits.csv")[["name", "group"]].stack())
    assert "no single fit" in cli("predict", run, file)[2]
    assert cli("rerun", run)[1].startswith("The run reproduces exactly.")
    file.write_text(file.read_text().replace("7", "9"))
    found = pmle.rerun(run)
    assert not found and "estimate was 4.5 and is 5.5" in " ".join(found.details)
    journal = run / "fits.jsonl"
    journal.write_text(journal.read_text().replace("converged", "boundary"))
    assert cli("rerun", run)[0] == 1
    assert "has changed" in cli("show", run)[2]


def test_showing_loads_neither_pymc_nor_matplotlib():
    script = f"""
import sys
from pmle.cli import main
assert main(["show", {str(RELEASED)!r}]) == 0
assert not {{"pymc", "pytensor", "matplotlib"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("kept", [6, 4], ids=["finished", "half finished"])
def test_a_folder_of_the_first_release_opens_and_resumes(kept, tmp_path):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    lines = (run / "fits.jsonl").read_text().splitlines(keepends=True)
    if kept < len(lines):
        (run / "fits.jsonl").write_text("".join(lines[:kept]) + lines[kept][:30])
        for table in run.glob("*.csv"):
            table.unlink()
    assert ("Unfinished" in str(pmle.load(run))) == (kept < len(lines))
    assert pmle.rerun(run)
    done, then = pmle.experiment(ITS_CONFIG, out=run), pd.read_csv(RELEASED / "summary.csv")
    pd.testing.assert_frame_equal(done.summary()[then.columns], then, check_dtype=False)
    assert (run / "fits.jsonl").read_text().splitlines(keepends=True)[:kept] == lines[:kept]
    assert pmle.load(run).to_dict() == done.to_dict()
    with pytest.raises(pmle.PmleError, match="other settings"):
        pmle.experiment(ITS_CONFIG, out=run, overrides={"uncertainty.intervals": "profile"})


def test_a_file_of_ones_own_is_not_overwritten(tmp_path):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    (run / "config.yaml").write_text("mine")
    with pytest.raises(pmle.PmleError, match="would overwrite"):
        pmle.experiment(ITS_CONFIG, out=run)
    assert (run / "config.yaml").read_text() == "mine"
