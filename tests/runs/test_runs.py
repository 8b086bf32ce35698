import errno
import json
import shutil
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from models import CONFIGS, ROOT, family, fit
from pytest import approx

import pmle
from pmle.runs import save

HOSTILE = ["<script>document.title='run'</script>", "$x_1", "=1+1", "$\\frac{$"]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "y.csv").write_text("y\n1.5\n2\n4\n7\n")
    (tmp_path / "fit.yaml").write_text(
        "data: {path: y.csv}\nmodel: {family: normal}\nuncertainty: {intervals: bootstrap}"
    )
    return tmp_path


def contents(folder):
    return {
        file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


def test_two_processes_write_the_same_bytes(tmp_path):
    for name in "ab":
        command = [
            "-m",
            "pmle",
            "fit",
            CONFIGS / "old_faithful.yaml",
            "--set",
            "uncertainty.intervals=bootstrap",
            "--out",
            tmp_path / name,
        ]
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
    assert (tmp_path / "a" / "result.json").read_bytes() == (
        tmp_path / "b" / "result.json"
    ).read_bytes()


def test_rerun_follows_the_data(project, cli):
    assert cli("fit", project / "fit.yaml", "--out", project / "run")[0] == 0
    moved = (project / "run").rename(project / "moved")
    code, out, _ = cli("rerun", moved)
    assert (code, out.splitlines()[0]) == (0, "The run reproduces exactly.")
    (project / "y.csv").write_text("y\n1.5\n2\n4\n8\n")
    code, out, _ = cli("rerun", moved)
    assert code == 1
    assert "The data changed" in out
    assert "The numbers changed" in out
    (project / "y.csv").unlink()
    code, out, _ = cli("rerun", moved)
    assert code == 0
    assert "saved columns" in out


def test_rerun_names_changed_versions_and_numbers(project, cli):
    run = pmle.fit(project / "fit.yaml").save(project / "run")
    for name, path, value in (
        ("manifest", ("versions", "numpy"), "1.0"),
        ("result", ("parameters", "mu", "se"), 9.0),
    ):
        content = part = json.loads((run / f"{name}.json").read_text())
        for key in path[:-1]:
            part = part[key]
        part[path[-1]] = value
        (run / f"{name}.json").write_text(json.dumps(content))
    code, out, _ = cli("rerun", run)
    assert code == 1
    assert "numpy 1.0 is now" in out
    assert "parameters.mu.se was 9" in out


def test_only_a_run_is_ever_replaced(project):
    result = pmle.fit(project / "fit.yaml")
    run = result.save(result.save(project / "run"))
    (run / "figures" / "mine.txt").write_text("notes")
    before = contents(project)
    for target in (run, project, project / "y.csv"):
        with pytest.raises(pmle.PmleError, match="Choose"):
            result.save(target)
    assert contents(project) == before


def test_a_full_disk_harms_nothing(project, monkeypatch):
    def full(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    result = pmle.fit(project / "fit.yaml")
    result.save(project / "run")
    before = contents(project)
    monkeypatch.setattr("os.fsync", full)
    for name in ("run", "new"):
        with pytest.raises(pmle.PmleError, match="No space left"):
            result.save(project / name)
    assert contents(project) == before


@pytest.mark.parametrize("renames", [0, 1])
def test_a_kill_leaves_the_earlier_run(renames, project):
    earlier = fit("normal", [1, 2, 4])
    earlier.save(project / "run")
    script = f"""
import os, pathlib, pmle
real, left = pathlib.Path.rename, iter(range({renames}, -1, -1))
pathlib.Path.rename = lambda *given: real(*given) if next(left) else os._exit(9)
pmle.fit("fit.yaml").save("run")"""
    assert subprocess.run([sys.executable, "-c", script], cwd=project).returncode == 9
    assert pmle.load(project / "run").to_dict() == earlier.to_dict()
    assert len(list(project.glob("run.pmle-unfinished-*/run/data.parquet"))) == 1
    earlier.save(project / "run")
    assert sorted(item.name for item in project.iterdir()) == ["fit.yaml", "run", "y.csv"]


def test_a_run_too_large_for_its_data_still_predicts(project, monkeypatch, cli):
    monkeypatch.setattr(save, "MAX_SAVED_CELLS", 2)
    result = pmle.fit(project / "fit.yaml")
    run = result.save(project / "run")
    assert not (run / "data.parquet").exists()
    assert cli("rerun", run)[0] == 0
    (project / "y.csv").unlink()
    assert pmle.load(run).predict([3.0]).equals(result.predict([3.0]))
    assert cli("rerun", run)[0] == 2


def test_a_fit_with_no_estimate_is_saved_too(tmp_path):
    loaded = pmle.load(fit("normal", [2, 2, 2]).save(tmp_path / "run"))
    assert "No maximum" in (tmp_path / "run" / "report.html").read_text()
    with pytest.raises(pmle.PmleError, match="no estimate"):
        loaded.simulate(3)


def test_prediction_keeps_the_rows_in_line():
    frame = pd.read_csv(CONFIGS / "data" / "faithful.csv").iloc[[1, 0, 2]]
    frame.loc[2] = np.nan
    predicted = pmle.fit(CONFIGS / "old_faithful.yaml").predict(frame)
    assert list(predicted.index) == [1, 0, 2]
    assert predicted["class"].tolist() == [0, 1, pd.NA]
    assert fit("poisson", [1, 2]).predict([-1, 0.5])["log_density"].tolist() == [-np.inf] * 2


@pytest.mark.parametrize(
    "run", sorted((ROOT / "tests" / "saved_runs").glob("format_*")), ids=lambda run: run.name
)
def test_a_run_of_every_released_format_opens_whole(run):
    loaded, rows = pmle.load(run), pd.read_parquet(run / "data.parquet")
    assert loaded.to_dict() == json.loads((run / "result.json").read_text())
    assert loaded.predict(rows.iloc[::-1])["log_density"].sum() == approx(loaded.log_likelihood)
    assert loaded.to_datatree().posterior.equals(az.from_netcdf(run / "posterior.nc").posterior)
    assert len(loaded.simulate(5)) == 5
    assert loaded.plot("qq").axes
    assert "Converged" in str(loaded)


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    rng = np.random.default_rng(1)
    table = dict(zip(HOSTILE, rng.normal(size=(4, 90)) + 6 * (np.arange(90) % 2)))
    model = family("gaussian_mixture") | {"components": 2, "covariance": "diag"}
    result = fit(
        model,
        table,
        data={"observed": HOSTILE},
        name=HOSTILE[0],
        posterior={"draws": 30, "tune": 30},
    )
    return result.save(tmp_path_factory.mktemp("hostile") / "run")


def test_text_stays_text_in_a_csv(hostile_run, tmp_path, cli):
    assert ",'=1+1," in cli("simulate", hostile_run, "-n", 2)[1]
    run = fit("poisson", {"y": [1, 2], "g": ["=1+1", "@x"]}, data={"group_by": "g"}).save(
        tmp_path / "run"
    )
    assert list(pd.read_csv(run / "parameters.csv")["group"]) == ["'=1+1", "'@x"]
    assert "<script>" not in pmle.load(hostile_run)._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_in_a_browser(width, hostile_run):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, fetched = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((hostile_run / "report.html").as_uri())
        assert page.title() == page.inner_text("h1") == HOSTILE[0]
        assert page.locator("script").count() == 0
        assert "Converged" in page.inner_text("#verdict")
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 5
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        browser.close()
