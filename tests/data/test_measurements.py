import numpy as np
import openpyxl
import pandas as pd
import pytest

import pmle
from pmle.config import load_config
from pmle.fitting.prepare import read
from pmle.parallel.workers import Workers

MIXTURE = {"family": "gaussian_mixture", "components": 1}


def observed(source, model=MIXTURE, **data):
    config = load_config({"data": data, "model": model})
    with config.locating():
        return read(config, source, Workers()).roles.observed


@pytest.fixture
def table(rng):
    a, b = rng.normal(size=(2, 30)).round(3)
    return pd.DataFrame(
        {
            "id": range(30),
            "a": a,
            "kind": rng.choice(["u", "v"], 30),
            "when": pd.date_range("2024-01-01", periods=30),
            "is_new": a > 0,
            "blank": np.nan,
            "b": b,
            "n": rng.integers(1, 4, 30),
        }
    )


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "xlsx", "streamed"])
def test_except_takes_every_other_numeric_column(table, form, tmp_path):
    source = tmp_path / f"t.{form.replace('streamed', 'csv')}"
    write = {"parquet": table.to_parquet, "xlsx": table.to_excel}.get(form, table.to_csv)
    write(source)  # with the index
    options = {"observed": {"except": ["ID"]}, "weights": "n", "stream": form == "streamed"}
    assert observed(table if form == "frame" else source, **options) == ("a", "b")


@pytest.mark.parametrize("stream", [False, True])
def test_a_column_that_is_empty_in_the_first_file_is_observed(table, stream, tmp_path):
    table[["a", "b"]].assign(b=np.nan).to_csv(tmp_path / "1.csv", index=False)
    table[["a", "b"]].to_csv(tmp_path / "2.csv", index=False)
    assert observed(str(tmp_path / "*.csv"), observed={"except": []}, stream=stream) == ("a", "b")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"observed": {"except": ["idd"]}}, "no column 'idd'"),
        ({"observed": {"excpt": ["id"]}}, "Did you mean 'except'"),
        ({"observed": {"except": ["id", "a", "b", "n"]}}, "no numeric column is left"),
        ({"observed": {"except": "id"}, "event": "is_new"}, "needs a single observed column"),
        ({}, r"\{except: \[id, kind, when, is_new\]\}"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(table, data, message):
    with pytest.raises(pmle.PmleError, match=message):
        observed(table, **data)


def test_a_stray_word_is_refused_and_does_not_lose_its_column(table):
    table = table.astype({"b": object})
    table.loc[3, "b"] = "oops"
    with pytest.raises(pmle.PmleError, match="row 4, column 'b'"):
        observed(table, observed={"except": ["id"]})


def test_a_workbook_is_checked_in_the_chosen_columns_alone(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ("site", "a", "b", "c"),
        ("u", 1, 2, "#DIV/0!"),
        (None, 3, None, 1),
        ("v", 4, 7, 2),
    ]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("C2:C3")
    book.save(tmp_path / "t.xlsx")
    assert observed(tmp_path / "t.xlsx", observed={"except": ["b", "c"]}) == ("a",)
    with pytest.raises(pmle.PmleError, match="column 'b': the cell is merged"):
        observed(tmp_path / "t.xlsx", observed={"except": ["c"]})


def test_a_header_of_years_is_never_fitted_as_a_row(tmp_path):
    (tmp_path / "t.csv").write_text("land,2019,2020\nu,1,2\nv,3,5\nw,4,4\n")
    assert observed(tmp_path / "t.csv", observed={"except": ["land"]}) == ("2019", "2020")
    with pytest.raises(pmle.PmleError, match="may be the header or a row"):
        observed(tmp_path / "t.csv", observed={"except": []})
    (tmp_path / "t.csv").write_text("u,1,2\nv,3,5\nu,4,4\n")
    assert observed(tmp_path / "t.csv", observed={"except": []}) == ("column_2", "column_3")


def test_only_a_mixture_takes_an_all_numeric_frame_unasked(table):
    assert observed(table[["a", "b"]]) == ("a", "b")
    with pytest.raises(pmle.PmleError, match="name the column"):
        observed(table[["a", "b"]], {"family": "normal"})


def test_a_saved_run_keeps_the_columns_that_it_chose(table, tmp_path, cli):
    table.to_csv(tmp_path / "t.csv", index=False)
    data = {"path": tmp_path / "t.csv", "observed": {"except": ["id", "n"]}}
    fit = pmle.fit({"data": data, "model": MIXTURE})
    assert load_config(fit.config.to_dict()).data == fit.config.data
    fit.save(tmp_path / "run")
    wider = table.assign(c=table.a**2)
    wider.to_csv(tmp_path / "t.csv", index=False)
    saved = pmle.load(tmp_path / "run")
    assert saved.config.data.observed == ["a", "b"]
    pd.testing.assert_frame_equal(saved.predict(wider), fit.predict(wider))
    assert cli("rerun", tmp_path / "run")[0] == 0
