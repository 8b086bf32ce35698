import io
import json
import os
import pty
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from models import CONFIGS, ROOT

import pmle


def test_exit_codes(cli):
    config = CONFIGS / "speed_of_light.yaml"
    assert cli("fit", config, "--set", "data={values: [1, 1]}")[0] == 3
    code, out, err = cli("fit", config, "--set", "model.family=nrmal")
    assert (code, out) == (2, "")
    assert "Did you mean 'normal'" in err
    assert (
        cli("fit", "absent.yaml")[0]
        == cli("show", CONFIGS)[0]
        == cli("fit", config, "--set", "seed")[0]
        == 2
    )


def test_commands_on_saved_runs(cli, tmp_path):
    config, one, two = CONFIGS / "old_faithful.yaml", tmp_path / "one", tmp_path / "two"
    cli("fit", config, "--set", "model.covariance=tied", "--out", one)
    printed = cli("fit", config, "--out", two)[1]
    assert cli("show", two)[1] == printed
    assert "chi-square" in cli("compare", one, two)[1]
    assert json.loads(cli("compare", one, two, "--json")[1])[0]["fit"] == str(two)
    cli("simulate", two, "-n", 7, "--out", tmp_path / "new.csv")
    predicted = pd.read_csv(io.StringIO(cli("predict", two, tmp_path / "new.csv")[1]))
    assert predicted.shape == (7, 4)


def test_families_and_schema(cli):
    assert "zero_inflated_poisson" in cli("families")[1]
    schema, manual = json.loads(cli("schema")[1]), (ROOT / "docs" / "config.md").read_text()
    sections = [schema, *schema["$defs"].values()]
    assert [
        key
        for section in sections
        for key in section.get("properties", ())
        if f"{key}`" not in manual
    ] == []


def test_light_commands_import_nothing_heavy(tmp_path):
    run = pmle.fit(CONFIGS / "dax_returns.yaml").save(tmp_path / "run")
    script = f"""
import contextlib, sys
from pmle.cli import main
assert main(["show", {str(run)!r}]) == main(["check", {str(CONFIGS / "claim_rates.yaml")!r}]) == 0
with contextlib.suppress(SystemExit):
    main(["--help"])
assert not {{"pymc", "pytensor", "matplotlib"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_fit_compiles_nothing_and_leaves_pytensor_as_it_was(tmp_path):
    script = f"""
import sys, pytensor, pmle
before = pytensor.config.cxx, pytensor.config.mode
pmle.fit({str(CONFIGS / "old_faithful.yaml")!r}), pmle.fit({str(CONFIGS / "lung_survival.yaml")!r})
assert (pytensor.config.cxx, pytensor.config.mode) == before and "numba" not in sys.modules"""
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    assert not list(tmp_path.rglob("*.so"))


def test_no_compiler_is_needed_or_mentioned():
    command = [sys.executable, "-m", "pmle", "fit", CONFIGS / "old_faithful.yaml"]
    done = subprocess.run(command, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_terminal_shows_progress():
    script = "from pmle.parallel.progress import progress\nimport time\n"
    script += "with progress('Sampling', 2) as go: time.sleep(1.7), go(1)"
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", f"import termios; termios.tcsetwinsize(2, (24, 80))\n{script}"],
        stderr=theirs,
        check=True,
    )
    assert b"Sampling:  50%" in os.read(ours, 1000)


@pytest.mark.skipif("UV" not in os.environ, reason="needs the uv that runs the tests")
def test_the_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run([os.environ["UV"], "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path, "zip")
    config = str(CONFIGS / "old_faithful.yaml")
    script = f"import pmle; print(pmle.__file__); pmle.fit({config!r}).save('run')"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(tmp_path))
    assert (tmp_path / "run" / "report.html").exists()
