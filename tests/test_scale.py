"""Groups, experiments, streaming and clusters."""

import pickle
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import column, family, fit, gaussians
from pytest import approx

import pmle
from pmle.experiments import run as experiment
from pmle.io import files

STUDY = {
    "data": {"simulate": {"n": 10, "parameters": {"mu": 3, "sigma": 2}}},
    "model": {"family": "normal"},
    "experiment": {"replicates": 6, "grid": {"data.simulate.n": [10, 40]}},
}
STREAMED = [
    (family("poisson"), {"observed": "count"}),
    (family("laplace"), {"observed": "x"}),
    (family("weibull"), {"observed": "life", "event": "seen"}),
    (gaussians(2), {"observed": ["x", "z"]}),
    (family("poisson", mu={"formula": "z + site"}), {"observed": "count"}),
    (family("laplace", mu={"formula": "z"}), {"observed": "x"}),
]


@pytest.fixture(scope="module")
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


def grouped(rng, count=12):
    sizes = rng.integers(5, 60, count)
    return pd.DataFrame(
        {
            "y": rng.weibull(2, sizes.sum()) * np.repeat(10.0 ** rng.integers(-3, 4, count), sizes),
            "site": np.repeat(np.arange(count), sizes),
        }
    )


@pytest.mark.parametrize("name", ["weibull", "normal", "laplace"])
def test_each_group_is_fitted_as_on_its_own(name, rng, tmp_path):
    frame = pd.concat(
        [grouped(rng), pd.DataFrame({"y": [2.0, 2.0], "site": 99})], ignore_index=True
    ).sample(frac=1, random_state=1)
    result = fit(name, frame, data={"group_by": "site"})
    assert result.status == result.groups["99"].status == "no_maximum"
    for site, rows in frame[frame["site"] < 99].groupby("site"):
        alone, own = fit(name, rows["y"]), result.groups[str(site)]
        assert own.findings == alone.findings
        assert own.bic == approx(alone.bic)
        assert column(own, "upper") == approx(column(alone, "upper"), rel=1e-4)
    loaded = pmle.load(result.save(tmp_path / "run"))
    assert loaded.summary().shape == (26, 6)
    assert loaded.predict(frame)["log_density"].sum() == approx(
        sum(g.log_likelihood or 0 for g in result.groups.values())
    )
    assert loaded.simulate(3).shape == (36, 2)
    assert loaded.groups["3"].plot("qq").axes


def test_groups_with_formulas_and_posteriors(rng, tmp_path, cli):
    frame = pd.DataFrame(
        {"y": rng.normal(size=60), "x": rng.normal(size=60), "site": ["a/b", "c"] * 30}
    )
    model = family("normal", mu={"formula": "scale(x)"})
    result = fit(model, frame, data={"group_by": "site"}, posterior={"draws": 20, "tune": 20})
    loaded = pmle.load(result.save(tmp_path / "run"))
    assert loaded.predict(frame)["log_density"].sum() == approx(result.log_likelihood)
    assert loaded.groups["c"].to_datatree().equals(result.groups["c"].to_datatree())
    assert cli("rerun", tmp_path / "run")[0] == 0
    assert cli("rerun", result.groups["c"].save(tmp_path / "c"))[0] == 0


def test_an_experiment_against_theory():
    study = pmle.experiment(STUDY, overrides={"experiment": {"replicates": 500}})
    mu, sigma = study.summary().to_dict("records")
    assert mu["rmse"] == approx(2 / np.sqrt(10), abs=3 * mu["rmse_mcse"])
    assert mu["coverage"] == approx(0.904, abs=3 * mu["coverage_mcse"])  # P(|t₉| < 1.96 √0.9)
    assert sigma["bias"] == approx(2 * (0.92275 - 1), abs=3 * sigma["bias_mcse"])
    assert len(study.plot().axes) == 6


def test_a_mixtures_truth_is_put_in_the_reported_order():
    truth = {"w": [0.3, 0.7], "mu": [8, 0], "sigma": [1, 2]}
    config = {
        "data": {"simulate": {"n": 300, "parameters": truth}},
        "model": gaussians(2),
        "posterior": {"draws": 20, "tune": 20},
    }
    table = pmle.experiment(config | {"experiment": {"replicates": 2}}).summary()
    assert list(table["truth"][::2]) == approx([0.7, 0, 2, 0.3, 8, 1])
    assert set(table["method"]) == {"mle", "posterior"}
    assert table["rmse"].max() < 0.5


def test_a_grid_over_models_on_given_data(rng):
    config = {
        "model": {"family": "normal"},
        "experiment": {"grid": {"model": [{"family": name} for name in ("normal", "gamma")]}},
    }
    study = pmle.experiment(config, rng.normal(size=50))
    assert list(study.summary()["status"]) == ["converged", "converged", "refused"]
    assert "cannot come from gamma" in " ".join(str(study).split())
    assert len(study.plot().axes) == 2


def test_an_interrupted_experiment_repeats_nothing(tmp_path, monkeypatch):
    whole, honest, done = pmle.experiment(STUDY), experiment._task, []

    def counted(data, task):
        if len(done) == 5:
            done.append("interrupted")
            raise KeyboardInterrupt
        done.append(task)
        return honest(data, task)

    monkeypatch.setattr(experiment, "_task", counted)
    with pytest.raises(KeyboardInterrupt):
        pmle.experiment(STUDY, out=tmp_path)
    with (tmp_path / "fits.jsonl").open("a") as journal:
        journal.write('["torn')
    assert pmle.experiment(STUDY, out=tmp_path).fits.equals(whole.fits)
    assert len(done) == 12 + 1
    with pytest.raises(pmle.PmleError, match="other settings"):
        pmle.experiment(STUDY | {"seed": 1}, out=tmp_path)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"seed": list(range(200)), "data.simulate.n": list(range(1, 200))}, "too many"),
        ({"model.famly": ["normal"]}, "Did you mean 'family'"),
    ],
)
def test_a_bad_grid_is_refused_before_it_starts(grid, message, tmp_path):
    with pytest.raises(pmle.PmleError, match=message):
        pmle.experiment(STUDY | {"experiment": {"grid": grid}}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("model", "data"), STREAMED)
def test_streaming_gives_the_fit_in_memory(model, data, large, small_parts):
    whole = fit(model, large / "t.parquet", data=data)
    for name in ("t.parquet", "t.csv", "t.csv.gz"):
        streamed = fit(model, large / name, data=data | {"stream": True})
        assert streamed.bic == approx(whole.bic, abs=1e-3)
        assert (np.abs(column(streamed) - column(whole)) < 0.02 * column(whole, "se")).all()
        assert column(streamed, "se") == approx(column(whole, "se"), rel=0.02)
        if model["family"] == "laplace":
            assert column(streamed)[0] == approx(column(whole)[0], abs=1e-12)
        assert ("missing_values" in str(streamed.findings)) == ("x" in data["observed"])


def test_a_streamed_fault_has_its_line(large, small_parts, tmp_path):
    (tmp_path / "t.csv").write_text((large / "t.csv").read_text() + "1,1,2.5,a,1,1\n")
    with pytest.raises(pmle.PmleError, match=r"line 60002, column 'count': 2\.5"):
        fit("poisson", tmp_path / "t.csv", data={"observed": "count", "stream": True})


def test_a_streamed_fit_is_saved_and_repeated(large, tmp_path, cli):
    run = fit("normal", large / "t.parquet", data={"observed": "x", "stream": True}).save(
        tmp_path / "run"
    )
    assert cli("rerun", run)[0] == 0
    assert pmle.load(run).plot("density").axes


def workloads(large, rng):
    """Each takes the keywords that say where to run."""
    bootstrap = {"uncertainty": {"intervals": "bootstrap", "resamples": 99}}
    by_site = {"model": family("laplace"), "data": {"group_by": "site"}}
    streamed = [{"model": model, "data": data | {"stream": True}} for model, data in STREAMED]
    return [
        partial(pmle.fit, by_site | bootstrap, grouped(rng)),
        partial(pmle.fit, {"model": family("weibull")} | bootstrap, rng.weibull(2, 20_000)),
        partial(pmle.experiment, STUDY, overrides={"experiment.replicates": 80}),
        *(partial(pmle.fit, config, large / "t.parquet") for config in streamed),
    ]


def test_local_processes_change_nothing(large, rng, small_parts):
    for work in workloads(large, rng):
        assert work(jobs=2).to_dict() == work().to_dict()


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    from distributed import Client

    dask, address = str(Path(sys.executable).with_name("dask")), free_address()
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", address.rpartition(":")[2], *local]]
    commands += [["worker", address, "--nthreads", "1", "--no-nanny", *local]] * 2
    processes = [
        subprocess.Popen([dask, *command], cwd=tmp_path, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        with Client(address, timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            yield client, processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_changes_nothing(cluster, large, rng, small_parts):
    for work in workloads(large, rng):
        assert work(scheduler=cluster[0].scheduler.address).to_dict() == work().to_dict()


def test_a_fit_streamed_on_a_cluster_outlives_the_connection(cluster, large, tmp_path):
    config = {"model": family("logistic"), "data": {"observed": "x", "stream": True}}
    remote = pmle.fit(config, large / "t.parquet", scheduler=cluster[0].scheduler.address)
    local = pmle.fit(config, large / "t.parquet")
    assert pmle.compare(pickle.loads(pickle.dumps(remote)), local)["delta_bic"].tolist() == [0, 0]
    assert pmle.load(remote.save(tmp_path / "run")).to_dict() == local.to_dict()


@pytest.mark.parametrize("workload", [2, 6], ids=["experiment", "blocks"])
def test_losing_a_worker_midway_changes_nothing(workload, cluster, large, rng, small_parts):
    (client, victim), work, finished = cluster, workloads(large, rng)[workload], threading.Event()
    prefix = "_load" if workload == 6 else "_run"

    def kill_once_it_holds_something():
        while not finished.is_set():
            held = client.run_on_scheduler(
                lambda dask_scheduler: [t.key for t in dask_scheduler.tasks.values() if t.who_has]
            )
            if any(prefix in key for key in held):
                victim.kill()
                return
            time.sleep(0.005)

    watcher = threading.Thread(target=kill_once_it_holds_something)
    watcher.start()
    try:
        remote = work(scheduler=client.scheduler.address)
    finally:
        finished.set()
        watcher.join()
    assert victim.wait(5) < 0
    assert remote.to_dict() == work().to_dict()


def test_an_unreachable_scheduler():
    with pytest.raises(pmle.PmleError, match="No Dask scheduler answered"):
        pmle.experiment(STUDY, scheduler=free_address())
