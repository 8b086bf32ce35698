"""Local processes and Dask change no answer."""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from models import family
from workloads import STREAMED, STUDY, grouped

import pmle
from pmle.api import workers_for


def workloads(large, rng):
    """Each takes the keywords that say where to run."""
    bootstrap = {"uncertainty": {"intervals": "bootstrap", "resamples": 99}}
    by_site = {"model": family("laplace"), "data": {"group_by": "site"}}
    streamed = [{"model": model, "data": data | {"stream": True}} for model, data in STREAMED[1:4]]
    return [
        partial(pmle.fit, by_site | bootstrap, grouped(rng)),
        partial(pmle.fit, {"model": family("weibull")} | bootstrap, rng.weibull(2, 8_000)),
        partial(pmle.experiment, STUDY, overrides={"experiment.replicates": 40}),
        *(partial(pmle.fit, config, large / "t.parquet") for config in streamed),
    ]


def test_local_processes_change_nothing(large, rng, small_parts):
    for work in workloads(large, rng):
        assert work(jobs=2).to_dict() == work().to_dict()


def test_workers_read_a_relative_path_from_the_callers_folder(tmp_path, monkeypatch):
    config = {"model": {"family": "normal"}, "experiment": {"replicates": 2}}
    for mean in (10, 20):
        (tmp_path / str(mean)).mkdir()
        monkeypatch.chdir(tmp_path / str(mean))
        for name, y in (("a.csv", mean - 1), ("b.csv", mean + 1)):
            Path(name).write_text(f"y\n{y}\n{y}\n")
        Path("fit.yaml").write_text("{data: {path: '*.csv'}, model: {family: normal}}")
        streamed = pmle.fit(config | {"data": {"stream": True}}, "*.csv", jobs=2)
        assert streamed.estimates["mu"] == pytest.approx(mean)
        for done in (
            pmle.experiment(config, "*.csv", jobs=2),
            pmle.experiment(config | {"data": {"path": "*.csv"}}, jobs=2),
            pmle.experiment("fit.yaml", overrides={"experiment.replicates": 2}, jobs=2),
        ):
            estimates = done.fits.query("parameter == 'mu'")["estimate"]
            assert estimates.tolist() == pytest.approx([mean, mean])


def test_a_killed_worker_is_named_and_replaced():
    with workers_for(2, None) as workers:
        with pytest.raises(pmle.PmleError, match="worker process ended"):
            list(workers.map(os._exit, [9, 9], "Ending"))
        assert list(workers.map(abs, [-1, -2], "Again")) == [1, 2]


def test_workers_start_without_standard_error():
    script = "from pmle.parallel.workers import Workers\n"
    script += "print(*Workers(2).map(abs, [-1, -2], 'Working'))"
    done = subprocess.run(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, preexec_fn=lambda: os.close(2)
    )
    assert (done.returncode, done.stdout) == (0, b"1 2\n")


def test_workers_end_with_a_killed_parent():
    script = """
import time
from pmle.parallel.workers import Workers
list(Workers(2).map(lambda _: (print("busy", flush=True), time.sleep(40)), [1, 2], "Waiting"))"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        assert parent.stdout.readline().startswith(b"busy")
        parent.kill()
        parent.communicate(timeout=20)  # the pipe stays open for as long as any worker lives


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
        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            yield client, processes[1], processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_changes_nothing(cluster, large, rng, small_parts):
    for work in workloads(large, rng):
        assert work(scheduler=cluster[0].scheduler.address).to_dict() == work().to_dict()


def test_a_fit_streamed_on_a_cluster_outlives_the_connection(cluster, large, tmp_path, monkeypatch):
    config = {"model": family("logistic"), "data": {"observed": "x", "stream": True}}
    monkeypatch.chdir(large)  # the workers are in another folder
    remote = pmle.fit(config, "t.parquet", scheduler=cluster[0].scheduler.address)
    monkeypatch.chdir(tmp_path)
    local = pmle.fit(config, large / "t.parquet")
    assert pmle.compare(pickle.loads(pickle.dumps(remote)), local)["delta_bic"].tolist() == [0, 0]
    assert pmle.load(remote.save(tmp_path / "run")).to_dict() == local.to_dict()


@pytest.mark.parametrize("workload", [2, 5], ids=["experiment", "blocks"])
def test_losing_a_worker_midway_changes_nothing(workload, cluster, large, rng, small_parts):
    (client, victim, _), work, finished = (
        cluster,
        workloads(large, rng)[workload],
        threading.Event(),
    )
    prefix = "_load" if workload == 5 else "_run"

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


def test_a_lost_scheduler_is_named(cluster, monkeypatch):
    monkeypatch.setattr("pmle.parallel.cluster._SCHEDULER_WAIT", 2)
    client, _, scheduler = cluster
    address = client.scheduler.address
    client.close()
    with workers_for(1, address) as workers:
        results = workers.map(time.sleep, [0, *[0.2] * 50], "Waiting")
        next(results)
        scheduler.kill()
        with pytest.raises(pmle.PmleError, match=r"scheduler at .* was lost"):
            list(results)
        with pytest.raises(pmle.PmleError, match=r"scheduler at .* was lost"):
            list(workers.hold([list]).map(len))


def test_an_unreachable_scheduler():
    with pytest.raises(pmle.PmleError, match="No Dask scheduler answered"):
        pmle.experiment(STUDY, scheduler=free_address())
