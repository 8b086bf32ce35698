import json
from pathlib import Path

import pytest
from pytest import approx

import pmle

CASES = sorted(file.parent for file in Path(__file__).parent.glob("cases/*/*/expected.json"))
MIXTURES = [
    c for c in CASES if ("gmm" in c.name or "mixture" in c.name) and c.parent.name != "posterior"
]


def name(case):
    return f"{case.parent.name}/{case.name}"


def check(case, overrides=None):
    expected = json.loads((case / "expected.json").read_text())
    if "refused" in expected:
        with pytest.raises(pmle.PmleError) as refusal:
            pmle.fit(case / "config.yaml")
        message = str(refusal.value).replace(str(case), "").lower()
        assert all(word.lower() in message for word in expected["refused"])
        return
    result = pmle.fit(case / "config.yaml", overrides=overrides).to_dict()
    json.dumps(result, allow_nan=False)
    assert result["status"] in expected.get("status", ["converged"])
    messages = " ".join(finding["message"] for finding in result["findings"]).lower()
    assert all(word.lower() in messages for word in expected.get("mentions", []))
    if "log_likelihood" in expected:
        want = expected["log_likelihood"]
        assert result["log_likelihood"] == approx(
            want, abs=expected.get("tolerance", 1e-4 + 1e-9 * abs(want))
        )
    for count in {"n_parameters", "n_observations", "components"} & expected.keys():
        assert result[count] == expected[count]
    table = result["parameters"]
    for label, want in expected.get("estimates", {}).items():
        assert table[label]["estimate"] == approx(want, abs=0.02 * table[label]["se"])
    for label, want in expected.get("se", {}).items():
        assert table[label]["se"] == approx(want, rel=0.005, abs=0)
    for label, (lower, upper) in expected.get("intervals", {}).items():
        limits = table[label]["lower"], table[label]["upper"]
        assert limits == approx((lower, upper), abs=0.002 * (upper - lower))
    for test, (lower, upper) in expected.get("p_values", {}).items():
        assert lower <= result["goodness"][test]["p_value"] <= upper
    for label, want in expected.get("posterior", {}).items():
        got = result["posterior"]["parameters"][label]
        centre, spread = (0.6, 0.3) if want.get("approximate") else (0.12, 0.1)
        assert got["mean"] == approx(want["mean"], abs=centre * want["sd"])
        assert got["sd"] == approx(want["sd"], rel=spread)
        assert got["r_hat"] <= 1.01


@pytest.mark.parametrize("case", CASES, ids=name)
def test_reference_case(case):
    check(case)


@pytest.mark.parametrize("case", MIXTURES, ids=name)
def test_mixture_case_under_ten_other_seeds(case):
    for seed in range(1, 11):
        check(case, {"seed": seed})
