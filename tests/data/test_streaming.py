"""Tables that are read a part at a time."""

import numpy as np
import pytest
from models import codes, column, fit
from pytest import approx
from workloads import STREAMED

import pmle


@pytest.mark.parametrize(("model", "data"), STREAMED)
def test_streaming_gives_the_fit_in_memory(model, data, large, small_parts):
    whole = fit(model, large / "t.parquet", data=data)
    for name in ("t.parquet", "t.csv", "t.csv.gz"):
        streamed = fit(model, large / name, data=data | {"stream": True})
        assert streamed.bic == approx(whole.bic, abs=1e-3)
        assert (np.abs(column(streamed) - column(whole)) < 0.02 * column(whole, "se")).all()
        assert column(streamed, "se") == approx(column(whole, "se"), rel=0.02)
        if model["family"] == "laplace":
            assert column(streamed)[0] == approx(column(whole)[0], abs=1e-12)
        about_gaps = {"missing_values", "incomplete_rows"}.intersection(codes(streamed))
        assert bool(about_gaps) == ("x" in data["observed"])


def test_a_streamed_fault_has_its_line(large, small_parts, tmp_path):
    (tmp_path / "t.csv").write_text((large / "t.csv").read_text() + "1,1,2.5,a,1,1\n")
    with pytest.raises(pmle.PmleError, match=r"line 60002, column 'count': 2\.5"):
        fit("poisson", tmp_path / "t.csv", data={"observed": "count", "stream": True})


def test_a_streamed_fit_is_saved_and_repeated(large, tmp_path, cli):
    run = fit("normal", large / "t.parquet", data={"observed": "x", "stream": True}).save(
        tmp_path / "run"
    )
    assert cli("rerun", run)[0] == 0
    assert pmle.load(run).plot("density").axes


@pytest.mark.parametrize("stream", [False, True])
def test_a_listed_missing_word_does_not_make_a_column_text(stream, tmp_path, rng):
    cells = [f"{a:.3f},{b:.3f}" for a, b in rng.normal(size=(12, 2))]
    cells += [f"{a:.3f},refused" for a in rng.normal(size=20)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b", *cells]))
    data = {"observed": {"except": []}, "missing": ["refused"], "stream": stream}
    model = {"family": "gaussian_mixture", "components": 1}
    assert "mu[0, b]" in fit(model, tmp_path / "t.csv", data=data).estimates
