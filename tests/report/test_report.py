"""What the report leaves out, and the fonts of its labels."""

import html
import io
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, pyplot
from models import family, fit, gaussians

import pmle
from pmle.report import fonts
from pmle.runs import save


@pytest.fixture
def words_of(tmp_path, monkeypatch):
    """Saves a fit without its plots, and gives the report's text."""
    monkeypatch.setattr(save, "pictures", lambda state: [])

    def read(result):
        page = (result.save(tmp_path / "run") / "report.html").read_text(encoding="utf-8")
        return html.unescape(re.sub(r"SHA-256 \w+", "", page))

    return read


def test_a_refused_candidate_is_named_by_its_line_and_not_its_cell(tmp_path, rng, words_of):
    pd.DataFrame({"y": [-7.53197, *rng.gamma(3, size=30)]}).to_csv(tmp_path / "t.csv", index=False)
    result = pmle.fit({"model": [family("normal"), family("gamma")]}, tmp_path / "t.csv")
    assert "7.53197" in str(result)
    words = words_of(result)
    assert "line 2, column 'y': its value cannot come from gamma" in words
    assert "53197" not in words and tmp_path.name not in words


@pytest.mark.parametrize("formula", ["log(5 - scale(x)**2)", "bs(x, knots=[20])"])
def test_a_refused_group_gives_away_no_cell_or_path(formula, tmp_path, rng, words_of):
    x = np.r_[np.linspace(1, 2, 19), 7.53197, np.linspace(10, 30, 20)]
    table = pd.DataFrame({"y": rng.normal(size=40), "x": x, "g": np.repeat(["a", "b"], 20)})
    table.to_csv(tmp_path / "t.csv", index=False)
    model = family("normal", mu={"formula": formula})
    result = fit(model, tmp_path / "t.csv", data={"observed": "y", "group_by": "g"})
    words = words_of(result)
    assert "1 group(s) have no estimate" in words
    assert "53197" not in words and tmp_path.name not in words


def test_a_heap_is_reported_without_its_value(rng, words_of):
    y = np.r_[rng.normal(0, 1, 80), rng.normal(12, 2, 80), [7.53197] * 25]
    result = fit(gaussians(2), y)
    assert "7.53197" in str(result)
    words = words_of(result)
    assert "heap up" in words and "53197" not in words


@pytest.mark.parametrize("source", ["values", "path"])
def test_data_that_are_not_saved_stay_out_of_the_config(source, tmp_path, words_of, monkeypatch):
    monkeypatch.setattr(save, "MAX_SAVED_CELLS", 1)
    y = [7.53197, 1.5, 2.25, 4.0]
    if source == "values":
        result = fit("normal", None, data={"values": y})
    else:
        result = fit("normal", y, data={"path": str(tmp_path / "t.csv")})
    words = words_of(result)
    assert "family: normal" in words
    assert "53197" not in words and tmp_path.name not in words


def test_clustered_rows_are_not_called_independent(rng, words_of):
    rows = {"y": rng.normal(size=60), "school": np.arange(60) % 20}
    words = words_of(fit("normal", rows, data={"observed": "y", "cluster": "school"}))
    assert "with errors clustered by school." in words and "independent observations" not in words


def write_font(path, characters):
    """Each character is a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)


def test_labels_are_drawn_in_whichever_fonts_have_their_letters(tmp_path, monkeypatch):
    write_font(tmp_path / "Han.ttf", "東京都市")
    write_font(tmp_path / "Thai.ttf", "ไทย")
    (tmp_path / "Damaged.ttf").write_text("not a font")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: map(str, tmp_path.iterdir()))
    monkeypatch.setattr(font_manager.fontManager, "ttflist", font_manager.fontManager.ttflist[:])
    for name in ("_system_fonts", "_families_with"):
        monkeypatch.setattr(fonts, name, getattr(fonts, name).__wrapped__)
    result = fit("categorical", {"都市": ["東京", "ไทย", "Köln"] * 5})
    for kind in (None, "levels"):
        figure = result.plot(kind)
        with warnings.catch_warnings(action="error"):  # Matplotlib warns of each missing glyph
            figure.savefig(io.BytesIO(), dpi=30)
        pyplot.close(figure)
