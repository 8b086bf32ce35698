"""The typed result, and its JSON."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from models import FAITHFUL, ROOT, fit, gaussians

import pmle
from pmle.result.encoding import to_json
from pmle.result.schema import Estimate, Evidence, Result

SAVED = (ROOT / "tests" / "saved_runs" / "format_1" / "result.json").read_text()


def test_a_saved_result_is_written_again_byte_for_byte():
    assert to_json(Result.from_dict(json.loads(SAVED)).to_dict()) == SAVED


def test_a_result_with_every_section_survives_its_json():
    table = {"y": FAITHFUL[:, 1], "half": np.arange(len(FAITHFUL)) % 2}
    result = fit(
        [gaussians([1, 2], "tied"), {"family": "beta"}],
        table,
        data={"observed": "y", "group_by": "half"},
        uncertainty={"intervals": "bootstrap", "resamples": 40, "derived": {"mean": True}},
        goodness={"simulations": 19},
    ).state.result
    keys = list(result.groups["0"].to_dict())
    assert keys[-5:] == ["evidence", "derived", "goodness", "components", "candidates"]
    assert Result.from_dict(json.loads(to_json(result.to_dict()))) == result


def test_records_are_frozen_and_hold_only_valid_built_in_numbers():
    estimate = Estimate(np.float64(2), np.float32(0.5), -np.inf, np.nan)
    assert estimate.to_dict() == {"estimate": 2.0, "se": 0.5, "lower": None, "upper": None}
    assert type(estimate.estimate) is type(estimate.se) is float
    with pytest.raises(dataclasses.FrozenInstanceError):
        estimate.se = 1.0


def test_evidence_that_was_sought_in_vain_is_null_and_the_rest_is_absent():
    assert Evidence(starts=3).to_dict() == {"starts": 3}
    sought = Evidence(gain_left=np.nan, negative_definite=np.False_)
    assert to_json(sought.to_dict()) == to_json({"gain_left": None, "negative_definite": False})


def test_changing_what_a_fit_gives_out_does_not_change_the_fit():
    result = fit("normal", FAITHFUL[:, 0])
    before = to_json(result.to_dict())
    result.parameters["mu"]["estimate"] = 0
    result.findings.clear()
    result.to_dict()["model"]["observed"].append("other")
    assert to_json(result.to_dict()) == before


@pytest.mark.parametrize("damage", [{"parameters": []}, {"aic": "low"}, {"model": {}}])
def test_a_damaged_result_is_named(tmp_path, damage):
    shutil.copy(ROOT / "tests" / "saved_runs" / "format_1" / "manifest.json", tmp_path)
    (tmp_path / "result.json").write_text(json.dumps(json.loads(SAVED) | damage))
    with pytest.raises(pmle.PmleError, match=r"result\.json: it is damaged"):
        pmle.load(tmp_path)


def test_groups_may_be_named_as_the_keys_of_a_result(tmp_path, cli, rng):
    table = {"y": rng.normal(size=60), "kind": ["estimate", "model", "groups"] * 20}
    run = fit("normal", table, data={"observed": "y", "group_by": "kind"}).save(tmp_path / "run")
    assert cli("rerun", run)[0] == 0
    saved = json.loads((run / "result.json").read_text())
    saved["groups"]["model"]["parameters"]["mu"]["estimate"] += 1
    (run / "result.json").write_text(json.dumps(saved))
    code, output, _ = cli("rerun", run)
    assert code == 1 and "groups.model.parameters.mu.estimate was" in output
