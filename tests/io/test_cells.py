"""What a cell means: units, dates, decimal marks, levels and limits."""

import numpy as np
import pandas as pd
import pytest
from models import family, fit
from pytest import approx
from scipy import stats

import pmle
from pmle.config import load_config
from pmle.fitting.prepare import read
from pmle.io import files
from pmle.parallel.workers import Workers

ON_X = family("normal", mu={"formula": "x"})


def frame_of(path, model=None, **data):
    config = {"data": {"path": str(path), "observed": "y", **data}}
    return read(
        load_config(config | {"model": model or family("normal")}), None, Workers()
    ).table.frame


def written(folder, text, name="t.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["7%", "12.5 %", "0"], [0.07, 0.125, 0]),
        (["$1,220.10", "-$5", "($2.50)", "3"], [1220.1, -5, -2.5, 3]),
        (["1.220,10 €", "5 €"], [1220.1, 5]),
        (["1970-01-03", "1970-01-01T18:00:00+06:00"], [2, 0.5]),
        (["13/01/1970", "01/02/1970 6:00 PM"], [12, 31.75]),
        (["1/13/70", "2/1/70"], [12, 31]),
        (["3 Jan 1970", "February 1, 1970"], [2, 31]),
        (["36:00:00", "3 days", "1h 30min", "1 day, 6:00:00"], [1.5, 3, 1 / 16, 1.25]),
        (["T", "F", "y", "N"], [1, 0, 1, 0]),
    ],
)
def test_cells_as_numbers(cells, values, tmp_path):
    path = written(tmp_path, "y\tz\n" + "".join(f"{cell}\t1\n" for cell in cells))
    assert frame_of(path)["y"].tolist() == approx(values)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z,y\n1,01/02/2024\n2,03/04/2024\n", r"line 2.*data\.date_order"),
        ("z,y\n1,13/02/2024\n2,03/14/2024\n", "one way"),
        ("z,y\n1,5%\n2,10\n", "no % sign"),
        ("z,y\n1,$5\n2,€5\n", "one unit"),
        ("z,y\n1,45:30\n2,12:10\n", "minutes and seconds"),
        ("z,y\n1,1\n2,0x10\n3,2\n", "'0x10' is not a number"),
        ("z,y\n1,1\n2,<0.1\n", r"data\.censored_cells"),
        ("z;y\n01.2024;1.234\n02.2024;980\n", r"data\.decimal"),
        ("z;y\n1,5;1.234\n2,5;980\n", r"data\.decimal"),
        pytest.param("z;y\n" + "a;0,125\n" * 300 + "a;1.234\n" * 300, r"data\.decimal", id="late"),
    ],
)
def test_doubtful_cells_are_named(text, message, stream, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PART_BYTES", 1000)
    with pytest.raises(pmle.PmleError, match=message):
        frame_of(written(tmp_path, text), stream=stream)


def test_a_column_named_like_a_number(tmp_path):
    written(tmp_path, "z,1.1,1.10\na,1,5\nb,2,7\n")
    text = "data: {path: t.csv, observed: 1.10, header: 1}\nmodel: {family: normal}"
    assert pmle.fit(written(tmp_path, text, "c.yaml")).estimates["mu"] == approx(6)


@pytest.mark.parametrize("stream", [False, True])
def test_levels_are_the_same_across_files(stream, tmp_path):
    written(tmp_path, "x,y\n01,1\n10:30,2\nnoon,3\nnight,1\nday,1\n" + "day,2\n" * 5, "a.csv")
    written(tmp_path, "x,y\n1,1\n2,2\n", "b.csv")
    written(tmp_path, "x,y\n10:30:00,1\n", "c.csv")
    levels = frame_of(tmp_path / "*.csv", ON_X, stream=stream)["x"]
    assert set(levels) == {"01", "2", "10:30", "noon", "night", "day"}


@pytest.mark.parametrize("classes", [["<25", "25-35", ">35"], ["<25", ">=25"]])
def test_classes_with_open_ends_are_levels(classes, tmp_path):
    path = written(tmp_path, "x,y\n" + "".join(f"{name},1\n" for name in classes))
    assert frame_of(path, ON_X)["x"].tolist() == classes


def test_long_codes_beside_a_gap(tmp_path):
    data = {"y": [1, 2, 3], "g": [2**60, 2**60 + 1, None]}
    pd.DataFrame(data, dtype=object).to_parquet(tmp_path / "t.parquet")
    for source in (data, tmp_path / "t.parquet"):
        assert len(fit("poisson", source, data={"group_by": "g"}).groups) == 2


def test_new_rows_are_read_as_the_fitted_ones(tmp_path):
    text = (
        "g,x,y\n01,13/01/2024,1\n01,01/02/2024,3\nb,05/02/2024,2\nb,09/03/2024,7\nb,10/03/2024,5\n"
    )
    model = family("normal", mu={"formula": "x + g"})
    own = fit(model, path := written(tmp_path, text), data={"observed": "y"})
    assert "x holds dates, day first, taken as days since 1970-01-01." in str(own)
    mean, run = own.predict(path)["mean"][1], pmle.load(own.save(tmp_path / "run"))
    assert run.predict({"g": [1], "x": [pd.Timestamp("2024-02-01")]})["mean"][0] == approx(mean)
    assert run.predict(written(tmp_path, "g,x\n01,01/02/2024\n"))["mean"][0] == approx(mean)


def test_a_new_row_may_start_with_a_hash(tmp_path):
    own = fit(ON_X, {"x": ["# 1", "# 1", "b", "b"], "y": [1, 3, 5, 9]})
    new = written(tmp_path, "x,y\nb,1\n# 1,2\n# a comment\nb,3\n")
    assert own.predict(new)["mean"].tolist() == approx([7, 2, 7])


def test_events_in_words():
    data = {"t": [1, 2, 3, 4], "state": ["dead", "alive", "Dead", "lost"]}
    own = fit("exponential", data, data={"event": {"column": "state", "seen": ["dead"]}})
    assert own.estimates["lam"] == approx(2 / 10)
    with pytest.raises(pmle.PmleError, match="no row has died"):
        fit("exponential", data, data={"event": {"column": "state", "seen": "died"}})


def test_censored_counts(tmp_path):
    own = fit("poisson", {"y": ["<2", "≤2", "3", ">4", ">=4"]}, data={"censored_cells": True})
    law = stats.poisson(own.estimates["mu"])
    logs = np.log([law.cdf(1), law.cdf(2), law.pmf(3), law.sf(4), law.sf(3)])
    assert own.log_likelihood == approx(logs.sum())
    run = pmle.load(own.save(tmp_path / "run"))
    assert run.predict({"y": ["<2"]})["log_density"][0] == approx(logs[0])
    assert run.plot("cdf").axes


@pytest.mark.parametrize("seed", range(30))
def test_one_table_in_random_forms(seed, tmp_path):
    rng = np.random.default_rng(seed)
    y, share = rng.integers(1, 10**6, 12) / 100, rng.integers(1, 100, 12)
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(np.arange(12) * 17, "D")
    delimiter, mark = rng.choice([",", ";", "\t", "|"]), rng.choice([".", ","])
    swap = str.maketrans(".,", ",." if mark == "," else ".,")
    money = rng.choice(["{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f} €"])
    date = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y"])
    shares = [f"{s}%" for s in share] if rng.random() < 0.5 else [str(s / 100) for s in share]
    table = pd.DataFrame(
        {
            "y": [money.format(value).translate(swap) for value in y],
            "share": [cell.translate(swap) for cell in shares],
            "day": days.strftime(str(date)),
        }
    )
    for number, rows in enumerate(np.array_split(np.arange(12), rng.integers(1, 4))):
        part = table.iloc[rows, rng.permutation(3)]
        encoding = rng.choice(["utf-8", "utf-8-sig", "cp1252"])
        part.to_csv(tmp_path / f"{number}.csv", sep=delimiter, index=False, encoding=encoding)
    model = family("normal", mu={"formula": "share + day"})
    own = fit(model, tmp_path / "*.csv", data={"observed": "y", "stream": bool(seed % 2)})
    expected = np.linalg.lstsq(np.c_[np.ones(12), share / 100, np.arange(12) * 17], y)[0]
    assert [own.estimates["mu[share]"], own.estimates["mu[day]"]] == approx(expected[1:])
