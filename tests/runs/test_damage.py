"""A run that was edited or damaged says so, and never gives other numbers."""

import json
import shutil

import pandas as pd
import pytest
from models import ROOT, drop_checksums, family, fit

import pmle

RELEASED = ROOT / "tests" / "saved_runs" / "format_1"
PATIENT = {"time": [300.0], "status": [1], "age": [60.0], "sex": ["male"]}
ROWS = {"y": [1.0, 2.5, "??", 4.0, 7.0, 6.0], "x": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = family("normal", mu={"formula": "center(x)"})
    fitted = fit(model, ROWS, data={"observed": "y", "missing": ["??", "?x"]})
    return fitted, fitted.save(tmp_path_factory.mktemp("original") / "run")


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "run")


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("config.yaml", "formula:", "link: log, formula:"),
        ("config.yaml", "family: normal", "family: normal\n  truncated: {lower: 0.5}"),
        ("designs.json", "3.6", "4.6"),
        ("result.json", '"estimate": ', '"estimate": 1e3, "was": '),
    ],
)
def test_an_edited_run_is_refused(name, old, new, run, cli):
    edit(run / name, old, new)
    with pytest.raises(pmle.PmleError, match=f"{name}: it has changed since"):
        pmle.load(run).predict(ROWS)
    assert cli("rerun", run)[0] == 1


def test_comments_and_line_ends_may_change(run, original):
    edit(run / "config.yaml", "seed:", "# mine\nseed:")
    for name in ("config.yaml", "result.json", "designs.json"):
        edit(run / name, "\n", "\r\n")
    assert pmle.load(run).predict(ROWS).equals(original[0].predict(ROWS))


def test_an_early_run_with_unquoted_missing_codes_opens(run, original):
    drop_checksums(run)
    edit(run / "config.yaml", '\n  - "??"\n  - "?x"', " [??, ?x]")
    pd.testing.assert_frame_equal(pmle.load(run).predict(ROWS), original[0].predict(ROWS))


def test_a_released_run_is_held_to_the_config_in_its_report(released):
    edit(released / "config.yaml", "beta: {", "beta: {link: identity, ")
    with pytest.raises(pmle.PmleError, match=r"config\.yaml: it has changed since"):
        pmle.load(released).predict(PATIENT)


@pytest.mark.parametrize(("old", "new"), [("weibull", "gamma"), (" + sex", "")])
def test_without_its_report_it_is_held_to_its_result(old, new, released):
    (released / "report.html").unlink()
    assert pmle.load(released).predict(PATIENT).equals(pmle.load(RELEASED).predict(PATIENT))
    edit(released / "config.yaml", old, new)
    with pytest.raises(pmle.PmleError, match="no longer of one model"):
        pmle.load(released).predict(PATIENT)


@pytest.mark.parametrize(
    "name",
    ["manifest.json", "result.json", "designs.json", "config.yaml", "data.parquet", "posterior.nc"],
)
def test_a_damaged_file_is_named(name, released):
    file = released / name
    whole = file.read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"\0" * 99, b"[]", b'{"": 1}', None):
        file.unlink() if content is None else file.write_bytes(content)
        with pytest.raises(pmle.PmleError, match="released"):
            pmle.load(released).to_datatree()


@pytest.mark.parametrize("damage", [{"data": {}}, {"files": 3}, {"versions": None}])
def test_a_damaged_manifest_is_named(damage, run, original):
    file = run / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | damage))
    with pytest.raises(pmle.PmleError, match=r"manifest\.json: it is damaged"):
        pmle.load(run)
    with pytest.raises(pmle.PmleError, match="left as it is"):
        original[0].save(run)
