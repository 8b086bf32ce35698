"""The printed summary of a clustering, and the layout of tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from models import fit, gaussians
from pytest import approx
from wcwidth import width

from pmle.result.classes import classes
from pmle.result.document import Table, as_text
from pmle.result.summary import summarise

SCREEN = 40  # lines


@pytest.fixture(scope="module")
def wide():
    """30 columns, of which only the last tells the two classes apart."""
    table = pd.DataFrame(np.random.default_rng(3).normal(size=(120, 30))).add_prefix("gauge ")
    table.loc[:39, "gauge 29"] += 30
    return table, fit(gaussians([1, 2], "diag"), table)


def test_classes_have_the_sizes_means_and_spreads_of_their_rows(wide):
    table, result = wide
    small = min(result.to_dict()["classes"], key=lambda own: own["share"])
    assert (small["assigned"], small["share"]) == (40, approx(1 / 3))
    assert small["mean"] == approx(table[:40].mean().to_dict(), abs=1e-6)
    assert small["sd"] == approx(table[:40].std(ddof=0).to_dict())


def test_a_wide_clustering_shows_the_columns_that_separate_its_classes(wide):
    text = str(wide[1])
    assert len(text.splitlines()) <= SCREEN
    assert "gauge 29" in text and "Of 30 columns" in text
    assert len(wide[1].summary()) == 2 * 61


def test_a_classs_rows_and_its_expected_share_stand_apart(wide):
    result = wide[1].state.result
    overlapping = [
        replace(own, assigned=rows, share=share)
        for own, rows, share in zip(result.classes, (110, 10), (0.74, 0.26))
    ]
    table, _ = classes(replace(result, classes=tuple(overlapping)))
    assert table.rows[:2] == [["rows", "110", "10"], ["share", "74%", "26%"]]


def test_latent_classes_show_the_chance_of_each_level():
    table = pd.DataFrame(
        {
            "kind": ["a"] * 4 + ["b"] * 4,
            "smokes": ["yes", "yes", "yes", "no", "no", "no", "yes", "no"],
            "visits": [3, 5, 4, 4, 9, 8, 9, 10],
        }
    )
    model = {"family": "latent_class", "columns": {"visits": "poisson"}}
    result = fit(model, table, data={"observed": ["smokes", "visits"], "labels": "kind"})
    lines = [" ".join(line.split()) for line in str(result).splitlines()]
    assert {"visits 4.0 (2.0) 9.0 (3.0)", "smokes: yes 75% 25%"} < set(lines)
    assert result.predict({"smokes": ["no"], "visits": [None]})["probability[b]"][0] == approx(0.75)
    assert set(result.simulate(50)["class"]) == {"a", "b"}


def test_failed_candidates_are_counted_by_reason(wide):
    result = wide[1].state.result
    best, rival = result.candidates
    failed = replace(rival, status="no_maximum", bic=None, reason="A long sentence.")
    lost = [replace(failed, cause=cause) for cause in ["collapsed"] * 70 + ["spurious_maxima"] * 5]
    text = as_text(summarise(replace(result, candidates=(best, *[rival] * 50, *lost))))
    assert len(text.splitlines()) <= SCREEN
    assert "Without an estimate: 70 had a component collapse, 5 had only spurious" in " ".join(
        text.split()
    )


def test_a_clustering_with_no_estimate_counts_its_candidates_too(wide):
    result = wide[1].state.result
    lost = [replace(c, status="no_maximum", cause="collapsed") for c in result.candidates]
    failed = replace(result, status="no_maximum", classes=(), candidates=tuple(lost))
    assert "None of the 2 candidates has an estimate: 2 had a" in as_text(summarise(failed))


def test_a_failed_candidate_has_the_code_of_its_finding():
    values = [1.0, 1.1, 1.4, 9.0]
    (alone, *_) = fit(gaussians(2), values).findings
    failed = fit(gaussians([1, 2]), values).to_dict()["candidates"][-1]
    assert (failed["cause"], failed["reason"]) == (alone["code"], alone["message"])


@pytest.mark.parametrize(
    "label", ["x" * 200, "a long question " * 9, "嘴の長さ" * 14, "嘴の長さ", "a\nb"]
)
@pytest.mark.parametrize("place", ["header", "first", "second"])
def test_a_label_never_moves_or_cuts_a_number(label, place):
    words = {"header": "h", "first": "f", "second": "s", place: label}
    numbers = ["1111.5", "-22222.25 to 33333.75"]
    rows = [[words["first"], words["second"], *numbers], ["short", "short", *numbers]]
    lines = as_text([Table(["", "", words["header"], "interval"], rows, (0, 1))]).splitlines()
    assert max(map(width, lines)) <= 80
    for number in numbers:
        one, other = (width(line[: line.index(number)]) for line in lines if number in line)
        assert one == other
    assert "".join(lines).count(label[0]) >= label.count(label[0])
