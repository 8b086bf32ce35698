"""One table, as people and programs really save it."""

import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from models import codes, family, fit, said
from pytest import approx

import pmle
from pmle.config import load_config
from pmle.fitting.prepare import read
from pmle.parallel.workers import Workers

SIZE, TIMES = [1.5, -2.25, 1234.5, 40.0], [2, 1, 3, 1]
CLEAN = "site,größe,times\nZürich,1.5,2\nBern,-2.25,1\nZürich,1234.5,3\nBern,40,1\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "clean": CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "grouping dots": GERMAN.replace("1234", "1.234"),
    "grouping spaces": GERMAN.replace("1234", "1\u202f234"),
    "grouping commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typeset minus": CLEAN.replace("-", "−"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Survey of 2026, second wave\n\n" + CLEAN,
    "padded title": "Survey;;\n;;\n" + GERMAN,
    "comments": "# made by hand\n" + CLEAN + "# the end\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "other case and spaces": " SITE , Größe ,Times\n" + BODY,
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "line break in a cell": CLEAN.replace("Bern", '"Bern\nWest"'),
    **{
        f"missing as {word}": CLEAN + f"Bern,{word},1\n"
        for word in ("", "NA", "n/a", "NaN", "#N/A", "NULL", "-")
    },
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "excel's unicode text": GERMAN.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
}
NAMED = {"observed": "größe", "weights": "times"}


def columns(path, **options):
    config = load_config({"data": {"path": str(path), **options}, "model": {"family": "normal"}})
    with config.locating():
        return read(config, None, Workers()).table.frame.to_numpy().T.tolist()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("form", FORMS)
def test_text_as_it_is_really_saved(form, saved):
    assert columns(saved(FORMS[form]), **NAMED) == [SIZE, TIMES]


@pytest.mark.parametrize("observed", [None, "size"])
@pytest.mark.parametrize(
    "text",
    [
        "size\n1.5\n-2.25\n1234.5\n40\n",
        "1.5\n-2.25\n1234.5\n40\n",
        "Size\n1,5\n-2,25\n1234,5\n40\n",
        "1,5\n-2,25\n1234,5\n40\n",
        'size\n"1,5"\n"-2,25"\n"1234,5"\n40\n',
        "Sizes, as measured in May\n\nsize\n1.5\n\n-2.25\nNA\n1234.5\n40\n",
        "Sizes in May\nsize\n1.5\n-2.25\n1 234.5\n40\n",
    ],
)
def test_a_single_column(text, observed, saved):
    assert columns(saved(text), observed=observed) == [SIZE]


def test_other_kinds_of_file(saved, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_parquet(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", SIZE)
    np.savez(tmp_path / "t.npz", größe=SIZE, times=TIMES)
    saved(gzip.compress(GERMAN.encode("cp1252")), "t.csv.gz")
    frame[:1].to_csv(tmp_path / "part1.csv")
    frame[1:][["times", "größe"]].to_csv(tmp_path / "part2.csv", sep=";", decimal=",")
    for name in ("t.parquet", "t.npz", "t.csv.gz", "part*.csv"):
        assert columns(tmp_path / name, **NAMED) == [SIZE, TIMES], name
    assert columns(tmp_path / "t.npy") == [SIZE]
    assert columns(saved(BODY), columns=["site", "größe", "times"], **NAMED) == [SIZE, TIMES]
    assert columns(saved(CLEAN + "Bern,-999,1\n"), missing=[-999], **NAMED) == [SIZE, TIMES]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Survey"],
        [],
        [None, "Größe ", "times"],
        *([None, *pair] for pair in zip(SIZE, TIMES)),
        [],
        [None, "n/a", 1],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "t.xlsx")
    assert columns(path, sheet="data", **NAMED) == columns(path, sheet=2, **NAMED) == [SIZE, TIMES]
    with pytest.raises(pmle.PmleError, match=r"Sheet, Data.*data\.sheet"):
        columns(path)
    sheet["B6"] = "<0.1"
    book.save(path)
    with pytest.raises(pmle.PmleError, match=r"row 6, column 'größe': '<0.1'"):
        columns(path, sheet=2, **NAMED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x\n"1,234"\n"5,678"\n', r"line 2, column 'x': '1,234' is ambiguous.*data\.decimal"),
        ("x\n1,234\n5,678\n", r"ambiguous.*data\.decimal"),
        ("x;z\n1.234;1\n5.678;2\n", r"ambiguous.*data\.decimal"),
        ('x\n"1,5"\n2.25\n', r"decimal mark"),
        ("Title\n\nx,z\n1,2\n\n<0.1,3\n", r"line 6, column 'x': '<0.1' is a limit"),
        ("x,z\n1,2\n  \n3,4,5\n6,7\n", r"line 4: it has 3 cell"),
        ("x,z\n1,2\n  \ninf,4\n", r"line 4, column 'x': inf is not finite"),
        ("x z\n1 2\n3 4 5\n1 2\n", r"line 3"),
        ("z,x\na,1\nb,2\nTotal,4\n", r"line 4.*summary row"),
        ("x,x\n1,2\n", r"all named 'x'"),
        ("1,2,3\n4,5,6\n", r"data\.columns"),
        ("x,z\n", r"no rows"),
        ("", r"no data"),
        (bytes(range(256)) * 9, r"table\.csv"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(content, message, saved):
    with pytest.raises(pmle.PmleError, match=message):
        columns(saved(content), observed="x")


@pytest.mark.parametrize("first", ["<0.1", "about 3", "#DIV/0!", "infinity"])
def test_a_spoilt_first_value_is_not_taken_for_the_header(first, saved):
    with pytest.raises(pmle.PmleError, match="line 2"):
        columns(saved(f"x\n{first}\n1\n2\n"))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.npy", "t.npz", "t.csv.gz"])
def test_a_damaged_file(name, saved):
    with pytest.raises(pmle.PmleError, match="cannot be read"):
        columns(saved("x\n1\n", name))


def test_the_decimal_key_settles_it(saved):
    path = saved('x\n"1,234"\n"5,678"\n')
    assert (columns(path, decimal="."), columns(path, decimal=",")) == (
        [[1234, 5678]],
        [[1.234, 5.678]],
    )


def test_missing_values_are_counted_and_empty_rows_are_not(saved):
    result = fit(
        "normal",
        saved("x,w,note\n1,1,\n,,\n\n2,,\nNA,1,\n,,seen\n4,2,\n"),
        data={"observed": "x", "weights": "w"},
    )
    assert "3 row(s) with a missing value were left out: 2 in 'x', 2 in 'w'" in said(result)


def test_levels_that_look_alike():
    sites = ["Zürich", "Zu\u0308rich ", "Bern", "BERN"]
    result = fit("poisson", {"y": [1, 2, 3, 4], "site": sites}, data={"group_by": "site"})
    assert list(result.groups) == ["BERN", "Bern", "Zürich"]
    assert "similar_levels" in codes(result)


@pytest.mark.parametrize(
    "data",
    [
        [0, 1, 1, None],
        (False, True, True),
        pd.Series([0, 1, 1, pd.NA], dtype="Int64"),
        {"y": ["no", "Yes", "TRUE"]},
        np.ma.masked_equal([0, 1, 1, 9], 9),
    ],
)
def test_data_from_python(data):
    assert fit(family("bernoulli"), data).estimates == approx({"p": 2 / 3})


@pytest.mark.parametrize(
    "text",
    [
        '"x" "z"\n"1" 10 1.5\n"2" 20 2.5\n"3" 30 3.1\n',
        "# x z\n10 1\n20 2\n# recalibrated\n30 3\n",
        "# x,z\n10,1\n20,2\n30,3\n",
        "id,x\n1,10\n#2,99\n3,20\n4,30\n",
        "x\n10\n# recalibrated\n20\n30\n",
        '"mass\n(kg)",x\n1,10\n2,20\n3,30\n',
        'x,note\n10,"one, two\nthree, four"\n20,a\n30,b\n',
        "x\n10\n-999.0\nNA\n20\n30\n",
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_odd_layouts(text, stream, saved):
    (x,) = columns(saved(text), observed="x", missing=[-999, "NA"], stream=stream)
    assert sorted(x) == [10, 20, 30]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,note\n1,a\n2,"big one\n3,c\n4,d\n', "line 3.*quotation mark"),
        ("site z x\nNew York 1 10\nSan Jose 2 20\n", "line 2: it has 4 cells"),
        ("z,x\n1,1,5\n2,2,5\n", "line 2: it has 3 cells"),
        ("a x c\n1 10 100\n2    200\n3 30 300\n", "line 3: it has fewer cells"),
        ("id,x\n1,10\n2,20\nTotal,30\nN,2\n", "line 4.*summary row"),
        ("x,id\n10,1\n20,2\nSource: a survey\n", "line 4.*not a number"),
        ("visits\tx\n1,2\t1.200\n4,5\t1.950\n", "ambiguous"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_no_row_is_lost_or_shifted_unseen(text, message, stream, saved):
    with pytest.raises(pmle.PmleError, match=message):
        columns(saved(text), observed="x", stream=stream)


def test_a_workbooks_numbers_have_no_decimal_mark(tmp_path):
    book = openpyxl.Workbook()
    for cell in ("x", 1.234, "2,5", "NA", 5):
        book.active.append([cell])
    book.save(tmp_path / "t.xlsx")
    assert columns(tmp_path / "t.xlsx", decimal=",") == [[1.234, 2.5, 5]]


def test_codes_are_names_and_not_numbers(saved):
    path = saved("y,g\n1,1.1\n2,1.10\n3,2\n4,2.0\n5,NA\n")
    terms = list(fit(family("poisson", mu={"formula": "0 + C(g)"}), path).parameters)
    assert terms == ["mu[C(g)[1.1]]", "mu[C(g)[1.10]]", "mu[C(g)[2]]"]
