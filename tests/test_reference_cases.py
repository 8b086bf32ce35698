import json
import math
import re
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import pmle

CASES = sorted(file.parent for file in Path(__file__).parent.glob("cases/*/*/expected.json"))
MIXTURES = [
    c for c in CASES if ("gmm" in c.name or "mixture" in c.name) and c.parent.name != "posterior"
]
# A misspelt key would check nothing.
KEYS = {
    *("source", "reference", "about", "peers", "refused", "or_refused", "status", "mentions"),
    *("log_likelihood", "tolerance", "n_parameters", "n_observations", "components"),
    *("estimates", "se", "intervals", "p_values", "posterior", "ranges", "predictions", "classes"),
}


def name(case):
    return f"{case.parent.name}/{case.name}"


def numbers_at(result, path):
    """The values at a path such as `parameters/w*/se`, where a last * matches any ending."""
    nodes = [result]
    for step in path.split("/"):
        pattern = re.escape(step[:-1]) + ".*" if step.endswith("*") else re.escape(step)
        nodes = [node[key] for node in nodes for key in node if re.fullmatch(pattern, key)]
    return nodes


def adjusted_rand_index(known, found):
    """Hubert and Arabie's, from the pairs of rows that each labelling puts together."""
    labels = pd.DataFrame({"known": list(known), "found": list(found)})

    def pairs(*columns):
        return sum(math.comb(size, 2) for size in labels.value_counts(list(columns)))

    by_chance = pairs("known") * pairs("found") / math.comb(len(labels), 2)
    at_most = (pairs("known") + pairs("found")) / 2
    return (pairs("known", "found") - by_chance) / (at_most - by_chance)


def check(case, overrides=None):
    expected = json.loads((case / "expected.json").read_text())
    assert expected.keys() <= KEYS
    try:
        fit = pmle.fit(case / "config.yaml", overrides=overrides)
    except pmle.PmleError as refusal:
        words = expected.get("refused", expected.get("or_refused"))
        if words is None:
            raise
        message = str(refusal).replace(str(case), "").lower()
        assert all(word.lower() in message for word in words)
        return
    assert "refused" not in expected
    check_result(fit.to_dict(), expected)
    if asked := expected.get("predictions"):
        predicted = fit.predict(pd.DataFrame(asked["rows"]), **asked.get("options", {}))
        for column, want in asked["columns"].items():
            assert predicted[column].tolist() == approx(want, rel=0.002, abs=0)
    if classes := expected.get("classes"):
        rows = pd.read_csv(case / "data.csv")
        agreement = adjusted_rand_index(rows[classes["column"]], fit.predict(rows)["class"])
        assert agreement >= classes["agreement"]


def check_result(result, expected):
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
    for path, (lower, upper) in expected.get("ranges", {}).items():
        found = numbers_at(result, path)
        assert found and None not in found, path
        assert lower is None or min(found) >= lower, path
        assert upper is None or max(found) <= upper, path


def test_the_adjusted_rand_index_of_a_worked_example():
    assert adjusted_rand_index("aabb", [1, 1, 0, 0]) == 1
    assert adjusted_rand_index("aabc", [0, 0, 1, 1]) == approx(4 / 7)


@pytest.mark.parametrize("case", CASES, ids=name)
def test_reference_case(case):
    check(case)


@pytest.mark.parametrize("case", MIXTURES, ids=name)
def test_mixture_case_under_two_other_seeds(case):
    for seed in (1, 2):
        check(case, {"seed": seed})


def test_a_run_that_ends_as_a_spike_once_finished_is_set_aside():
    check(Path(__file__).parent / "cases/real/heaps_tips", {"seed": 4})


def predicting(log_density):
    return {"rows": {"y": [2.0]}, "columns": {"log_density": [log_density]}}


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        (
            "ranges",
            {"parameters/w*/estimate": [0.49, 0.51]},
            {"parameters/mu*/estimate": [3, None]},
        ),
        ("ranges", {"bic": [None, 1e3]}, {"parameters/absent/se": [None, None]}),
        ("predictions", predicting(math.log(0.5 / math.sqrt(2 * math.pi))), predicting(-1.0)),
        ("classes", {"column": "kind", "agreement": 1}, {"column": "other", "agreement": 0.5}),
    ],
)
def test_an_expectation_can_hold_and_can_fail(key, right, wrong, tmp_path):
    """Two distant classes, each with a standard deviation of 1."""
    rows = {"y": [1, 3, 101, 103] * 10, "kind": list("aabb") * 10, "other": list("abab") * 10}
    pd.DataFrame(rows).to_csv(tmp_path / "data.csv", index=False)
    model = {"family": "gaussian_mixture", "components": 2, "parameters": {"sigma": {"fixed": 1}}}
    config = {"data": {"path": "data.csv", "observed": "y"}, "model": model}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "expected.json").write_text(json.dumps({key: right, "or_refused": ["never"]}))
    check(tmp_path)
    (tmp_path / "expected.json").write_text(json.dumps({key: wrong}))
    with pytest.raises(AssertionError):
        check(tmp_path)
