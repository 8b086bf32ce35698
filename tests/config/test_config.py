import numpy as np
import pytest
from models import family, fit, gaussians, mixture

import pmle
from pmle.config import load_config, yaml

GOOD = "data: {values: [1, 2, 4]}\nmodel:\n  family: normal\n"
BOMB = "a: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 8)}]\n" for i in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            GOOD + "  paramters: {}",
            r"line 4: model.paramters: unknown key. Did you mean 'parameters'",
        ),
        (GOOD.replace("model", "modle"), r"line 2: modle: unknown key. Did you mean 'model'"),
        (
            GOOD.replace("normal", "Normal"),
            r"line 3: model.family: 'Normal' .* Did you mean 'normal'",
        ),
        (GOOD + "  parameters:\n    sigm: {fixed: 1}", r"line 5: .* Did you mean 'sigma'"),
        (GOOD + "  parameters:\n    sigma:\n      fixd: 1", r"line 6: .* Did you mean 'fixed'"),
        (GOOD + "  parameters:\n    sigma: {fixed: -1}", r"line 5: .*-1 is outside its range"),
        (GOOD + f"  parameters:\n    mu: {{fixed: {10**400}}}", r"line 5: .*not a finite number"),
        (GOOD + "  parameters:\n    sigma: 2", r"line 5: .*The keys are: fixed, start"),
        (GOOD + "  parameters:\n    mu: {bounds: [2, 1]}", r"line 5: .*leaves no room"),
        (GOOD + "uncertainty:\n  level: 95", r"line 5: uncertainty.level: 95 .* less than 1"),
        (GOOD + "uncertainty: {intervals: wall}", r"Did you mean 'wald'"),
        (GOOD + "seed: true", r"line 4: seed: true is not a number"),
        (
            GOOD + "  family: laplace",
            r"line 4: duplicate key 'model.family', first given on line 3",
        ),
        ("model:\n  - {family: normal}\n  - {famly: gamma}", r"line 3: model.1.famly"),
        ("model: {family: normal", r"line 1: this is not plain YAML"),
        ("model: !!python/object/apply:os.getpid []", r"not plain YAML"),
        ("data: {values: [1]}", r"model: this is required"),
        ("", r"not a config"),
        ("%YAML 1.3\n---\n" + GOOD, r"unknown version"),
        (GOOD + "name: !!bool x", r"line 4: .*'x' is not a valid bool"),
        (GOOD + "seed: !!int ''", r"line 4: .*'' is not a valid int"),
        (GOOD + "name: !!omap [a: 1, a: 2]", r"not plain YAML"),
        pytest.param(BOMB, r"aliases expand", id="aliases"),
        ("a: &a [*a]", r"nested|aliases"),
        pytest.param("a: " + "[" * 50_000 + "]" * 50_000, r"nested more than 20", id="depth"),
        pytest.param("#" * 300_000, r"256 KiB", id="size"),
    ],
)
def test_a_fault_names_its_place_and_remedy(text, message, tmp_path):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(pmle.PmleError, match=rf"config\.yaml.*({message})"):
        pmle.fit(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_1_2(encoding, tmp_path):
    text = "name: no\ndata: {observed: 2024-01-31}\nposterior:\n"
    text += "model: {family: normal, parameters: {sigma: {fixed: 1e-3}}}"
    (path := tmp_path / "config.yaml").write_text(text, encoding)
    config = load_config(path)
    assert (config.name, config.data.observed, config.model.parameters["sigma"].fixed) == (
        "no",
        "2024-01-31",
        0.001,
    )
    assert config.posterior.draws == 1000
    assert load_config(config.to_dict()).to_dict() == config.to_dict()


@pytest.mark.parametrize(
    ("model", "sections", "message"),
    [
        (family("binomial"), {}, "binomial needs n"),
        (family("binomial", n={"fixed": 1}), {}, "row 2.*2 cannot come from binomial"),
        (family("normal", truncated={"lower": 2}), {}, "row 1.*outside model.truncated"),
        (
            family("normal", mu={"fixed": 1, "formula": "w"}),
            {},
            "formula cannot be used together with fixed",
        ),
        (mixture("normal", "poisson"), {}, "density and a probability mass"),
        (gaussians(2, mu={"fixed": [1, 2, 3]}), {}, "does not fit 2 component"),
        (gaussians(2, "tied", sigma={"fixed": [1, 2]}), {}, "share one value"),
        (family("gaussian_mixture"), {}, "number of components"),
        (family("normal"), {"uncertainty": {"intervals": "bootstrap"}}, "not all whole numbers"),
    ],
)
def test_what_cannot_work_is_refused(model, sections, message):
    table = {"y": [1, 2, 4], "w": [1, 0.5, 2]}
    with pytest.raises(pmle.PmleError, match=message):
        fit(model, table, data={"observed": "y", "weights": "w"}, **sections)


def test_inputs_are_neither_changed_nor_followed():
    config, y = {"model": {"family": "normal"}}, np.array([1.0, 2, 4])
    result = pmle.fit(config, y, overrides={"model.parameters.mu.fixed": np.float64(0)})
    y[:] = 0
    assert config == {"model": {"family": "normal"}}
    assert list(result.to_datatree().observed_data["y"]) == [1, 2, 4]


def test_a_config_made_in_python_explains_a_bad_value():
    with pytest.raises(pmle.PmleError, match=r"model\.family: .*Did you mean 'normal'"):
        pmle.Config(model={"family": "nrmal"})
    with pytest.raises(pmle.PmleError, match=r"sed: unknown key\. Did you mean 'seed'"):
        pmle.Config(model={"family": "normal"}, sed=1)


def test_any_text_that_is_written_reads_back(rng):
    pieces = [*"?:-#,[]{}&*!|>'\"%@`~=<\\ \t\n\x85\u2028é1.a", "null", "1e3", "0x1", "2024-01-31"]
    texts = ["".join(rng.choice(pieces, rng.integers(5))) for _ in range(400)] + ["a  b " * 60]
    value = {"missing": texts, "parameters": dict.fromkeys(texts, 1)}
    assert yaml.parse(yaml.dump(value), "config")[0] == value


@pytest.mark.parametrize("key", ["observed", "weights", "id", "cluster", "labels"])
def test_a_column_named_like_a_number_keeps_its_spelling(key, tmp_path):
    (tmp_path / "c.yaml").write_text(f"data: {{{key}: 1.10}}\nmodel: {{family: normal}}\n")
    assert getattr(load_config(tmp_path / "c.yaml").data, key) == "1.10"
