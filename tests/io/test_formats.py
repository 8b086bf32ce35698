"""One table in each kind of file, and in each layout."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import sys
import threading
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from models import codes, family, fit, said

import pmle
from pmle.config import load_config
from pmle.fitting.prepare import read
from pmle.io import files
from pmle.io.opening import Extent
from pmle.parallel.workers import Workers

FRAME = pd.DataFrame({"site": ["a", "a", "b", "b"], "y": [1.5, 2.25, 7.0, 4.0], "n": [1, 2, 3, 1]})
CSV = FRAME.to_csv(index=False).encode()
Y = FRAME.y.tolist()


def observations(path, **options):
    data = {"path": str(path), "observed": "y", **options}
    config = load_config({"data": data, "model": {"family": "normal"}})
    with config.locating():
        return read(config, None, Workers())


def values(path, **options):
    return observations(path, **options).table.frame.iloc[:, 0].tolist()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


WRITERS = {
    "t.dta": lambda path: FRAME.to_stata(path, write_index=False),
    "t.dta.gz": lambda path: FRAME.to_stata(path, write_index=False),
    "t.sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "t.xpt": lambda path: pyreadstat.write_xport(FRAME, path),
    "t.feather": FRAME.to_feather,
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.json": lambda path: FRAME.to_json(path, orient="records"),
    "t.csv.bz2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "t.csv.xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "t.zip": lambda path: zipped(path, {"d/t.csv": CSV, "__MACOSX/d/._t.csv": "x"}),
    "parquet.zip": lambda path: zipped(path, {"t.parquet": FRAME.to_parquet()}),
    "xlsx.zip": lambda path: (
        FRAME.to_excel(book := io.BytesIO()),
        zipped(path, {"t.xlsx": book.getvalue()}),
    ),
    "folder": lambda path: FRAME.to_parquet(path, partition_cols=["n"]),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_each_kind_of_file(name, stream, tmp_path):
    WRITERS[name](tmp_path / name)
    frame = observations(tmp_path / name, weights="n", stream=stream).table.frame
    assert sorted(frame.to_numpy().tolist()) == sorted(FRAME[["y", "n"]].to_numpy().tolist())


@pytest.mark.parametrize("ending", ["dta", "sav", "sas7bdat", "feather", "zip", "csv.xz", "bz2"])
def test_a_damaged_file(ending, saved):
    with pytest.raises(pmle.PmleError, match="cannot be read"):
        values(saved("y\n1\n" * 20, f"t.{ending}"))


def test_what_is_not_supported_is_named(saved, tmp_path):
    zipped(tmp_path / "two.zip", {"a.csv": CSV, "b.csv": CSV})
    (tmp_path / "empty").mkdir()
    (tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    for path, message in {
        saved(gzip.compress(b"X\n\0\0\0\3"), "t.rds"): "does not read R's own files",
        saved(pickle.dumps(FRAME), "t.pkl"): "pickles",
        saved(gzip.compress(CSV), "t.tar.gz"): "archive",
        saved(gzip.compress(CSV), "t.csv"): "not a text file.*gzip",
        saved('{"y": 1}\n{"y": \n', "t.jsonl"): "line 2: it is not JSON",
        tmp_path / "two.zip": r"a\.csv, b\.csv",
        tmp_path / "empty": "folder without Parquet",
        tmp_path / "delta": "Delta table",
    }.items():
        with pytest.raises(pmle.PmleError, match=message):
            values(path)


def test_labelled_codes_are_a_factor_unless_they_are_fitted(tmp_path):
    frame = pd.DataFrame({"y": [0, 1, 1, 0, 1, 0, 0], "arm": [1, 1, 1, 2, 2, 3, 2]})
    frame.loc[7] = [1, 3]
    labels = {"y": {0: "alive", 1: "dead"}, "arm": {1: "placebo", 2: "low", 3: "high"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels)
    model = family("bernoulli", p={"formula": "arm"})
    result = fit(model, tmp_path / "t.sav", data={"observed": "y"})
    assert list(result.parameters)[1:] == ["p[arm[T.low]]", "p[arm[T.high]]"]


@pytest.mark.parametrize("nested", [[[1], [2, 3]], [{"a": 1}, {"a": 2}]])
@pytest.mark.parametrize("ending", ["parquet", "feather", "json"])
def test_a_nested_column(nested, ending, tmp_path):
    frame, path = pd.DataFrame({"y": [1.0, 2.0], "tags": nested}), tmp_path / f"t.{ending}"
    getattr(frame, f"to_{ending}")(path)
    assert values(path) == values(path, observed=None) == [1, 2]
    for options in ({"observed": "tags"}, {"group_by": "tags"}):
        with pytest.raises(pmle.PmleError, match=r"column 'tags': it holds a list or a record"):
            values(path, **options)


def test_a_list_of_dicts():
    records = [*FRAME.to_dict("records"), {"site": "c"}]
    assert fit("normal", records, data={"observed": "y"}).estimates["mu"] == pytest.approx(
        np.mean(Y)
    )


def test_standard_input_is_saved_with_the_run(cli, monkeypatch, saved, tmp_path):
    config = saved("data: {path: '-', observed: y}\nmodel: {family: normal}\n", "c.yaml")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV)))
    assert cli("fit", config, "--out", tmp_path / "run")[0] == 0
    assert cli("rerun", tmp_path / "run")[0] == 0
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"y\n1\nx2\n")))
    assert "standard input, line 3" in cli("fit", config)[2]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(CSV,), daemon=True).start()
    (path,) = pickle.loads(pickle.dumps(files.find_files("pipe", tmp_path)))  # as for a worker
    assert fit("normal", [path], data={"observed": "y"}).estimates["mu"] == pytest.approx(
        np.mean(Y)
    )


def test_text_is_large_by_its_lines_once_unpacked(saved, monkeypatch):
    monkeypatch.setattr(files, "STREAM_TEXT", Extent(size=1 << 30, lines=1_000_000))
    assert files.is_large([saved(gzip.compress(b"1\n" * 1_100_000), "long.csv.gz")])
    assert not files.is_large([saved(gzip.compress(b"1\n" * 900_000), "short.csv.gz")])


@pytest.mark.parametrize("word", ["да", "é", "Ø", "東京", "ü", "ñ", "°", "µg", "…"])
def test_valid_utf8_is_utf8(word, saved):
    path = saved("y\tg\n" + "".join(f"0.{i}\t{word}\n" for i in range(300)))
    assert list(observations(path, group_by="g").members) == [word]


def test_utf8_that_first_shows_far_down(saved):
    path = saved("y,g\n" + "0.125731,north\n-1.32104,south\n" * 40_000 + "1,Zürich\n")
    assert list(observations(path, group_by="g").members) == ["Zürich", "north", "south"]


@pytest.mark.parametrize("name", ["utf_8_sig", "utf-8-sig", "UTF8", "utf_16", "latin_1", "cp1250"])
def test_an_encoding_by_any_of_its_names(name, saved):
    assert values(saved("y,é\n1,2\n".encode(name)), encoding=name) == [1]


@pytest.mark.parametrize("name", ["hex", "rot13", "klingon"])
def test_a_name_that_is_no_encoding(name, saved):
    with pytest.raises(pmle.PmleError, match=r"data\.encoding"):
        values(saved(CSV), encoding=name)


LAYOUTS = {
    "R's row numbers": '"y","z"\n"1",10,0\n"2",20,1\n"3",30,2\n',
    "R's row names": '"y"\n"Mazda RX4",10\n"Fiat",20\n"Volvo",30\n',
    "R without quotes": "y,z\n1,10,0.5\n2,20,1\n3,30,2\n",
    "cells left off": "y,note,more\n10,a\n20\n\n# a remark\n30,b,c\n",
    "most cells left off": "y;note\n10\n20\n30\n",
    "fixed widths": "city       y  z\nNew York  10  1\nRome      20\n          30  2\n",
    "names with spaces": "Body mass    y\n      1.5   10\n            20\n      2.5   30\n",
    "a printed frame": "       city   y\n0  New York  10\n1  San Jose  20\n2       Rio  30\n",
    "words beside numbers": "  y    place\n 10 N Island\n 20     Fiji\n 30 S Island\n",
    "a rule": "May\n\ncity       y\n--------  --\nNew York  10\nRome      20\nRio       30\n",
    "far down": "Setting; 12\n" * 900 + "z,y\n1,10\n2,20\n3,30\n",
    "far down in comments": "# about y\n" * 500 + "y\n10\n20\n30\n",
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, stream, saved):
    assert sorted(values(saved(LAYOUTS[layout]), stream=stream)) == [10, 20, 30]


def test_short_lines_are_reported_and_a_cut_off_file_is_refused(saved):
    result = fit("normal", saved("y,note\n1,a\n2\n6\n"), data={"observed": "y"})
    assert "2 line(s) have fewer cells than the header, first line 3" in said(result)
    with pytest.raises(pmle.PmleError, match=r"line 3.*cut off"):
        values(saved("y,z\n1.25,1\n2."))
    with pytest.raises(pmle.PmleError, match=r"line 2.*quotation mark"):
        values(saved('y,note,z\n1,"open,1\n2,b,2\n'))


def test_a_line_that_leaves_the_fixed_widths_is_not_cut_in_two(saved):
    with pytest.raises(pmle.PmleError, match="line 302"):
        values(saved("city      y\n" + "New York  1\n" * 300 + "Rio de Janeiro 2\n"))


def test_a_very_wide_file(saved):
    names = ",".join(f"expression_of_gene_number_{i:020}" for i in range(25_000))
    rows = "".join("0," * 25_000 + f"{y}\n" for y in Y)
    assert values(saved(f"{names},y\n{rows}")) == Y


def workbook(path, *, merged=(), hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


def test_the_one_visible_sheet_with_the_columns_is_read(tmp_path):
    sheets = {"Notes": [["About"]], "Old": [["y"], [9]], "Data": [["note"]] * 400 + [["y"], [1]]}
    assert values(workbook(tmp_path, hidden=["Old"], **sheets)) == [1]
    with pytest.raises(pmle.PmleError, match=r"sheets Old, Data\. Name one"):
        values(workbook(tmp_path, **sheets))


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#REF!"])
def test_an_error_cell_is_no_open_interval(error, tmp_path):
    path = workbook(tmp_path, Data=[["lo", "hi", "unused"], [1, 2, error], [2, error], [3, 5]])
    limits = {"lower": "lo", "upper": "hi"}
    with pytest.raises(pmle.PmleError, match=f"row 3, column 'hi': .* error {error}"):
        values(path, observed=limits)
    assert values(path, observed="lo") == [1, 2, 3]
    assert values(path, observed="hi", missing=[error]) == [2, 5]


def test_merged_cells(tmp_path):
    rows = [["site", "y"], [None, None], ["a", 1], [None, 2], ["b", 3], [None, 4]]
    path = workbook(tmp_path, merged=["A1:A2", "B1:B2", "A3:A4", "A5:A6"], Data=rows)
    frame = observations(path, group_by="site").table.frame
    assert frame.to_numpy().tolist() == [[1, "a"], [2, "a"], [3, "b"], [4, "b"]]
    with pytest.raises(pmle.PmleError, match=r"row 3, column 'y'.*merged over 2 rows"):
        values(workbook(tmp_path, merged=["B3:B4"], Data=rows))


@pytest.mark.parametrize(
    "rows",
    [
        "a,1 a,2 North_Total,3 b,4 b,6 South_Total,10",
        "a,1 a,2 Subtotal,3 b,4 b,6 Subtotal,10 Grand_total,13",
        "a,1 a,2 Sum,3 Total,3 b,4 b,6 Sum,10 Total,10",
        "a,1 Subtotal,1 a,2 b,4 b,6 Subtotal,12",
        "a,1 a,2 b,4 b,6 Total_(n=4),13",
        "a,1 a,2 b,4 b,6 Gesamt,13",
        "a,1 a,2 b,4 b,6 Sum,13 Mean,3.25",
        "All_regions,13 a,1 a,2 b,4 b,6",
        "Total_north,3 a,1 a,2 Total_south,10 b,4 b,6",
    ],
)
@pytest.mark.parametrize("all_columns", [False, True])
def test_totals_are_left_out(rows, all_columns, saved, monkeypatch):
    monkeypatch.setattr(files, "_ALL_COLUMNS_BYTES", 1 << 20 if all_columns else 0)
    path = saved("region,y\n" + rows.replace(" ", "\n").replace("_", " ") + "\n")
    found = observations(path)
    assert found.table.frame.y.tolist() == [1, 2, 4, 6]
    assert [finding.code for finding in found.findings] == ["totals_skipped"]


def test_a_total_is_no_level_of_a_factor(saved):
    path = saved("region,y\na,1\na,2\nb,4\nb,6\nTotal,13\n")
    result = fit(family("poisson", mu={"formula": "0 + region"}), path, data={"observed": "y"})
    assert list(result.parameters) == ["mu[region[a]]", "mu[region[b]]"]
    assert "totals_skipped" in codes(result)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g,y\na,1\nb,2\nc,4\nTotal (n=3),9\n", "line 5.*summary row"),
        ("g,y\nTotal,9\na,1\nb,2\nc,4\n", "line 2.*summary row"),
        ("g,y\nNorge,130\na,10\nb,20\nc,40\nd,60\n", "line 2.*sum of all the other rows"),
        ("y\n1.5\n2.5\n3.1\n4.2\n2.2\n13.5\n", "line 7.*sum of all the other rows"),
    ],
)
def test_a_label_or_a_sum_alone_is_refused(text, message, saved):
    with pytest.raises(pmle.PmleError, match=message):
        values(saved(text))


def test_rows_that_only_resemble_totals_stay(rng, saved):
    surgery = pd.DataFrame({"g": rng.choice(["partial", "total"], 300), "y": rng.poisson(2, 300)})
    firms = pd.DataFrame({"g": ["BP", "Total", *"abcdefg"], "y": np.arange(9.0) ** 2 + 5})
    films = pd.DataFrame({"g": ["Up", "Jaws", "Total Recall", "Heat"], "y": [1, 2, 3, 9]})
    doubling = pd.DataFrame({"y": [1, 1, 2, 4, 8, 16, 32]})
    for frame in (surgery, surgery.assign(y=surgery.y % 2), firms, films, doubling):
        assert values(saved(frame.to_csv(index=False))) == frame.y.tolist()
