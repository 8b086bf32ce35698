"""A fit pickles and deep-copies, and the copy does all that the original does."""

import copy
import pickle
import shutil

import pandas as pd
import pytest
import xarray
from matplotlib import pyplot
from models import CONFIGS, ROOT, family, fit

import pmle

SPRAYS = CONFIGS / "insect_sprays.yaml"
ENGEL = CONFIGS / "data" / "engel.csv"
FORMAT_1 = ROOT / "tests" / "saved_runs" / "format_1"


def pickled(original):
    return pickle.loads(pickle.dumps(original))


def streamed(folder):
    rows = pd.concat([pd.read_csv(ENGEL)] * 100)  # more than the sample that is kept in memory
    rows.to_csv(folder / "long.csv", index=False)
    model = family("log_normal", mu={"formula": "log(income)"})
    return fit(model, folder / "long.csv", data={"observed": "foodexp", "stream": True})


FITS = {
    "mixture": lambda folder: pmle.fit(CONFIGS / "old_faithful.yaml"),
    "censored": lambda folder: pmle.fit(CONFIGS / "lung_survival.yaml"),
    "one group": lambda folder: pmle.fit(SPRAYS).groups["C"],
    "loaded": lambda folder: pmle.load(FORMAT_1),
    "posterior": lambda folder: fit("poisson", [1, 4, 2, 3], posterior={"draws": 50, "tune": 50}),
    "streamed": streamed,
}


@pytest.mark.parametrize("kind", FITS)
def test_a_copy_gives_the_same_answers(kind, tmp_path):
    original = FITS[kind](tmp_path)
    rows, tree = original.simulate(5), original.to_datatree()
    for other in (pickled(original), copy.deepcopy(original)):
        assert other.to_dict() == original.to_dict() and other.config == original.config
        assert other.plot_kinds() == original.plot_kinds()
        pd.testing.assert_frame_equal(other.simulate(5), rows)
        pd.testing.assert_frame_equal(other.predict(rows), original.predict(rows))
        xarray.testing.assert_identical(other.to_datatree(), tree)
        assert pmle.compare(original, other)["delta_bic"].tolist() == [0, 0]
        pyplot.close(other.plot("qq"))


def test_a_copy_of_a_grouped_fit_saves_and_a_loaded_copy_outlives_its_folder(tmp_path):
    original = pmle.fit(SPRAYS)
    run = pickled(original).save(tmp_path / "run")
    loaded = pmle.load(run)
    whole, group = pickle.dumps(loaded), pickle.dumps(loaded.groups["C"])
    shutil.rmtree(run)
    expected = original.groups["C"].to_datatree()["observed_data"]
    for other in (pickle.loads(whole).groups["C"], pickle.loads(group)):
        assert other.estimates == original.groups["C"].estimates
        xarray.testing.assert_identical(other.to_datatree()["observed_data"], expected)


def test_a_pickled_group_holds_no_other_group(rng):
    table = {"y": rng.normal(size=40), "who": ["ours", "somebody else"] * 20}
    groups = fit("normal", table, data={"observed": "y", "group_by": "who"}).groups
    content = pickle.dumps(groups["ours"])
    assert table["y"][0].tobytes() in content and table["y"][1].tobytes() not in content
