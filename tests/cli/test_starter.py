import numpy as np
import pandas as pd
import pytest
from models import CONFIGS

from pmle.config import yaml

FITTED = ("horse_kicks", "lung", "michelson")  # the others take longer


@pytest.fixture
def propose(cli, tmp_path):
    """The config that `init` writes for these columns, after `check` has accepted it."""

    def run(columns, *settings):
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
        options = [word for setting in settings for word in ("--set", setting)]
        code, text, error = cli("init", tmp_path / "t.csv", *options)
        assert code == 0, error
        (tmp_path / "t.yaml").write_text(text, encoding="utf-8")
        code, _, error = cli("check", tmp_path / "t.yaml")
        assert code == 0, error
        return yaml.parse(text, "init")[0]

    return run


@pytest.fixture
def table(rng):
    a, b = rng.gamma(9, size=(2, 40)).round(2)
    return {
        "sampleID": rng.permutation(40) + 500,
        "batch": 7,
        "kind": rng.choice(["u", "v"], 40),
        "a": a,
        "b": b,
        "a_plus_b": a + b,
        "grade": rng.integers(1, 4, 40),
    }


def families(config):
    return [model["family"] for model in config["model"]]


@pytest.mark.parametrize(
    "data", sorted((CONFIGS / "data").glob("*.csv")), ids=lambda path: path.stem
)
def test_a_starter_config_runs_as_it_stands(data, cli, tmp_path):
    assert cli("init", data, "--out", tmp_path / "first.yaml")[0] == 0
    assert cli("fit" if data.stem in FITTED else "check", tmp_path / "first.yaml")[0] == 0
    written = (tmp_path / "first.yaml").read_text()
    assert ("weights: count" in written) == (data.stem in ("horse_kicks", "death_notices"))
    assert cli("init", CONFIGS / "data" / "dax.csv", "--out", tmp_path / "first.yaml")[0] == 2
    assert (tmp_path / "first.yaml").read_text() == written


def test_several_measurements_are_clustered_without_the_other_columns(propose, table):
    config = propose(table)
    assert config["data"]["observed"] == ["a", "b"]
    assert config["data"]["id"] == "sampleID"
    assert config["model"]["family"] == "gaussian_mixture"


def test_many_measurements_are_named_by_exception(propose, rng):
    columns = {"1.10": range(40)} | dict(zip("abcde", rng.normal(size=(5, 40))))
    assert propose(columns, "data.header=1")["data"]["observed"] == {"except": ["1.10"]}


def test_the_search_narrows_as_the_table_widens(propose, rng):
    narrow, wide = (
        propose(pd.DataFrame(rng.normal(size=(80, size))).add_prefix("x"))["model"]
        for size in (2, 20)
    )
    assert narrow["covariance"] == "all" and "full" not in wide["covariance"]
    assert max(wide["components"]) < max(narrow["components"])


def test_names_stay_text(propose, rng):
    names = ["true", "a: b # c", "x: [y", "größe, {cm}"]
    config = propose(
        dict(zip(names, rng.normal(size=(4, 40)))) | {"k\nseed: x": "u", "n": 1, "m": 2}
    )
    assert len(config["data"]["observed"]) == 4 and "seed" not in config


def test_one_measurement_ranks_families(propose, table):
    config = propose({name: table[name] for name in ("sampleID", "batch", "grade", "b")})
    assert config["data"]["observed"] == "b"
    assert {"normal", "gamma"} <= set(families(config))


def test_answers_with_few_levels_give_latent_classes(propose, rng):
    config = propose(dict(zip("abcd", rng.choice(["no", "yes", "maybe"], (4, 60)))))
    assert (config["data"]["observed"], config["model"]["family"]) == ([*"abcd"], "latent_class")


def test_bounds_are_recognised_but_not_those_of_an_estimate(propose, table):
    a = table["a"]
    bounds = {"age_lower": a, "age_upper": np.where(a > 12, np.nan, a + table["b"])}
    assert propose(bounds)["data"]["observed"] == {"lower": "age_lower", "upper": "age_upper"}
    limits = {"estimate": a[:20], "lower": a[:20] - 1, "upper": a[:20] + 1}
    assert propose(limits)["data"]["observed"] == "estimate"


@pytest.mark.parametrize(
    ("name", "codes", "event"),
    [
        ("status", [0, 1], "status"),
        ("status", [1, 2], {"column": "status", "seen": ["2"]}),
        ("is_censored", [0, 1], {"column": "is_censored", "seen": ["0"]}),
        ("Status", ["Alive", "Dead"], {"column": "Status", "seen": ["Dead"]}),
    ],
)
def test_a_time_with_its_event(name, codes, event, propose, table):
    config = propose({"age": table["a"], "follow_up_days": table["b"], name: codes * 20})
    assert (config["data"]["observed"], config["data"]["event"]) == ("follow_up_days", event)
    assert "weibull" in families(config)


def test_a_detection_limit_is_censored(propose, table):
    assert propose({"lead": ["<0.1", *table["a"]]})["data"]["censored_cells"] is True


def test_a_stray_word_in_the_only_measurement_is_named(cli, tmp_path):
    (tmp_path / "t.csv").write_text("id,mass\n1,2.5\n2,oops\n3,4.5\n")
    code, _, error = cli("init", tmp_path / "t.csv")
    assert code == 2 and "'oops' is not a number" in error


@pytest.mark.parametrize(
    "settings",
    [
        ["data.observed=[b, grade]", "model.components=3", "model.covariance=tied"],
        ["data.observed={except: [batch, sampleID, a_plus_b]}", "model.family=gaussian_mixture"],
        ["model.family=gamma", "data.group_by=kind", "seed=4", "name=Trial", "posterior.draws=50"],
        ["model=[{family: normal}, {family: laplace}]", "data.weights=grade"],
        ["model.family=latent_class", "uncertainty.level=0.9"],
        ["model.family=categorical", "data.missing=['??']"],
        ["data.labels=kind", "model.noise=true"],
        ["data.observed=kind"],
    ],
    ids=lambda settings: settings[0],
)
def test_every_setting_is_kept(settings, propose, table):
    config = propose(table, *settings)
    for setting in settings:
        key, value = setting.split("=")
        written = config
        for part in key.split("."):
            written = written[part]
        assert written == yaml.parse(value, "--set")[0]


def test_a_formula_goes_to_each_family_that_has_its_parameter(propose, table):
    config = propose(table, "model.parameters.mu.formula=a + kind")
    assert config["data"]["observed"] == "b"
    assert config["model"] == [
        {"family": family, "parameters": {"mu": {"formula": "a + kind"}}}
        for family in ("normal", "laplace", "log_normal")
    ]
