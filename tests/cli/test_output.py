"""Output that cannot be written is an error, and leaves nothing cut off."""

import os
import resource
import subprocess
import sys

import pytest
from models import CONFIGS

import pmle

DATA = CONFIGS / "data" / "faithful.csv"


def on_a_full_disk(*arguments, **options):
    """No file may grow beyond 100 bytes."""
    return subprocess.run(
        [sys.executable, "-B", "-u", "-m", "pmle", *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def test_a_full_disk_leaves_no_file(tmp_path):
    done = on_a_full_disk("init", DATA, "--out", tmp_path / "first.yaml")
    assert done.returncode == 2
    assert "nothing was written" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_cut_off_standard_output_is_an_error(tmp_path):
    with (tmp_path / "out").open("w") as file:
        done = on_a_full_disk("schema", stdout=file)
    assert done.returncode == 2
    assert done.stderr.startswith("error: standard output") and done.stderr.count("\n") == 1


def test_a_reader_that_leaves_does_not_cost_the_run(tmp_path, monkeypatch, cli):
    monkeypatch.setattr("pmle.runs.save.pictures", lambda state: [])  # they only take time
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert cli("fit", CONFIGS / "speed_of_light.yaml", "--out", tmp_path / "run")[0] == 0
    assert pmle.load(tmp_path / "run").status == "converged"


@pytest.mark.parametrize("parent", ["file", "x" * 300, "locked"])
def test_a_place_that_cannot_be_written_is_refused_before_the_fit(parent, tmp_path, cli):
    if parent == "locked" and os.geteuid() == 0:
        pytest.skip("root may write anywhere")
    (tmp_path / "file").touch()
    (tmp_path / "locked").mkdir(mode=0o500)
    code, out, err = cli("fit", CONFIGS / "speed_of_light.yaml", "--out", tmp_path / parent / "run")
    assert (code, out) == (2, "")
    assert "cannot save the run" in err
