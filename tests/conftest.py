import gc
import os

import numpy as np
import pandas as pd
import pytest

from pmle.cli import main
from pmle.io import files
from pmle.parallel.threads import numerics

os.environ["MPLBACKEND"] = "agg"
# The tests build thousands of graphs. Recording where each node was made, and collecting garbage
# among them all, are a large part of that work.
os.environ.setdefault("PYTENSOR_FLAGS", "traceback__limit=0")
gc.set_threshold(100_000, 50, 50)


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def as_in_a_fit():
    """The floating-point and thread settings that the solvers run under."""
    with numerics():
        yield


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its exit code, output and errors."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    rng, size, folder = np.random.default_rng(2), 60_000, tmp_path_factory.mktemp("large")
    x, z = rng.normal(size=(2, size)) + 4 * (rng.random(size) < 0.3)
    site = np.where(np.arange(size) == size - 5, "rare", rng.choice(["a", "b"], size))
    frame = pd.DataFrame({"x": x, "z": z, "count": 1 + rng.poisson(3, size), "site": site})
    frame = frame.assign(life=rng.weibull(2, size), seen=rng.integers(2, size=size))
    frame.loc[[10, 50_000], "x"] = np.nan
    frame.to_parquet(folder / "t.parquet", row_group_size=9000)
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_csv(
        folder / "t.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1}
    )
    return folder


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(files, "_PART_ROWS", 9000)
    monkeypatch.setattr(files, "_PART_BYTES", 1 << 20)
