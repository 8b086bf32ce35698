"""Timing, and the table's rows."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

SCRIPTS = Path(__file__).parent / "scripts"
CONFIGS = Path(__file__).parents[1] / "configs"
PMLE = str(Path(sys.executable).with_name("pmle"))
# Data derive from this; another value gives data that nothing was tuned to.
SEED = int(os.environ.get("SEED", 2027))


class Timed(NamedTuple):
    seconds: float
    log_likelihood: float | None = None


class Row(NamedTuple):
    work: str
    peer: str
    ours: Timed
    theirs: Timed
    target: float | None = None

    def __str__(self):
        ratio = self.theirs.seconds / self.ours.seconds
        target = (
            f"{self.target:.3g}×{'' if ratio >= self.target else ' **missed**'}"
            if self.target
            else ""
        )
        heights = [
            "" if t.log_likelihood is None else f"{t.log_likelihood:.2f}"
            for t in (self.ours, self.theirs)
        ]
        times = [f"{timed.seconds:.3g}" for timed in (self.ours, self.theirs)]
        is_near_miss = self.target and ratio < self.target <= float(f"{ratio:.2g}")
        digits = 3 if is_near_miss else 2
        cells = [
            self.work,
            self.peer,
            *times,
            f"{float(f'{ratio:.{digits}g}'):g}×",
            target,
            *heights,
        ]
        return f"| {' | '.join(cells)} |"


HEADER = (
    "| Work | Peer | pmle, s | Peer, s | Ratio | Target | pmle's log-lik. | Peer's |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|"
)


def rng(*stream):
    return np.random.default_rng([SEED, *stream])


def timed(run: Callable, height: Callable = lambda result: None, repeats=4) -> Timed:
    """The best of a few runs; a slow one runs once. `height` is not timed."""
    best = np.inf
    for _ in range(repeats):
        began = time.perf_counter()
        result = run()
        best = min(best, time.perf_counter() - began)
        if best > 8:
            break
    return Timed(best, height(result))


def fitted(config, data=None, repeats=4) -> Timed:
    import pmle

    def height(fit):
        assert fit.status == "converged", fit
        return fit.log_likelihood

    return timed(lambda: pmle.fit(config, data), height, repeats)


def empty_caches(folder):
    """The environment in which PyTensor and Numba keep what they compile in this folder."""
    return {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "NUMBA_CACHE_DIR": str(folder)}


def command(*arguments, **environment):
    env = os.environ | environment
    return subprocess.run(
        [*map(str, arguments)], env=env, capture_output=True, text=True, check=True
    ).stdout


def in_r(data: np.ndarray, setup: str, work: str, height: str = "NaN") -> Timed:
    """Times `work` inside R, which sees the data as the matrix x and the result as `fit`."""
    data = data.reshape(len(data), -1)
    with tempfile.NamedTemporaryFile() as file:
        data.tofile(file.name)
        program = f"""
            x <- readBin("{file.name}", "double", {data.size})
            x <- matrix(x, ncol={data.shape[1]}, byrow=TRUE)
            set.seed(1); suppressMessages({{ {setup} }}); best <- Inf
            for (i in 1:3) {{
                best <- min(best, system.time(fit <- {work})[["elapsed"]]); if (best > 3) break
            }}
            cat(best, sprintf("%.4f", {height}))"""
        seconds, value = map(float, command("Rscript", "-e", program).split()[-2:])
    return Timed(seconds, None if np.isnan(value) else value)
