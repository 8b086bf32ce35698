"""Time and peak memory as rows grow, each fit in a process of its own."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.timing import command, rng

_MODELS = {
    "poisson": ({"family": "poisson"}, "count"),
    "laplace": ({"family": "laplace"}, "x"),
    "gaussian_mixture": ({"family": "gaussian_mixture", "components": 3}, ["x", "y"]),
}
_PEAK = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024"
_STREAMED = f"""
import json, sys, time, pmle, pmle.fitting.pipeline
began = time.perf_counter()
fit = pmle.fit(json.loads(sys.argv[1]))
print(fit.status, time.perf_counter() - began, {_PEAK})
"""
_IN_MEMORY = f"""
import json, sys, numpy, pmle, pmle.fitting.pipeline, scipy.special, scipy.linalg
imports = {_PEAK}
x = numpy.load(sys.argv[2])
print(pmle.fit(json.loads(sys.argv[1]), x).status, x.nbytes / 2**20, {_PEAK} - imports)
"""


def _write(path, rows):
    schema = pa.schema({"count": pa.int64(), "x": pa.float64(), "y": pa.float64()})
    with parquet.ParquetWriter(path, schema, use_dictionary=["count"]) as writer:
        for part in range(rows // 10**6):
            random = rng(13, part)
            x = (
                random.normal(size=(2, 10**6))
                + np.array([[0, 4, 1], [0, 1, 5]])[:, random.integers(3, size=10**6)]
            )
            writer.write_table(pa.table([random.poisson(4, 10**6), *x], schema=schema))


def streamed():
    print("| Model | 10,000,000 rows | 100,000,000 rows | Ratio of times |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{rows}.parquet") for rows in (10**7, 10**8)]
        for path in paths:
            _write(path, int(path.stem))
        for name, (model, observed) in _MODELS.items():
            runs = []
            for path in paths:
                config = {
                    "data": {"path": str(path), "observed": observed, "stream": True},
                    "model": model,
                }
                status, *numbers = command(
                    sys.executable, "-c", _STREAMED, json.dumps(config)
                ).split()
                assert status == "converged"
                runs.append([float(number) for number in numbers])
            cells = " | ".join(f"{seconds:.1f} s, {peak:.0f} MB" for seconds, peak in runs)
            print(f"| `{name}` | {cells} | {runs[1][0] / runs[0][0]:.1f} |", flush=True)


def in_memory():
    from benchmarks.mixtures import blobs, config

    print(
        "\n| Fit | Data, MB | Peak above the imports, MB | 100 MB + 4 × data |\n|---|--:|--:|--:|"
    )
    for name, model, x in (
        ("Poisson, 10,000,000", {"model": {"family": "poisson"}}, rng(1).poisson(7, 10**7)),
        ("Laplace, 10,000,000", {"model": {"family": "laplace"}}, rng(2).laplace(size=10**7)),
        ("Full mixture, 1,000,000 × 2, K = 5", config(5), blobs(10**6, 2, 5)),
        ("Full mixture, 200,000 × 10, K = 10", config(10), blobs(200_000, 10, 10, spread=2)),
        ("Full mixture, 100,000 × 32, K = 8", config(8), blobs(100_000, 32, 8, spread=1)),
    ):
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, x)
            _, size, peak = command(
                sys.executable, "-c", _IN_MEMORY, json.dumps(model), file.name
            ).split()
        print(
            f"| {name} | {float(size):.0f} | {float(peak):.0f} | {100 + 4 * float(size):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    streamed()
    in_memory()
