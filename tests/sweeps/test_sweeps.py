import contextlib
import csv
import ipaddress
import json
import os
import signal
import threading
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
from helpers import TESTS, TOYS, command, saved, small, status
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter import CanterError, cli
from canter.experiment import checkpoints, files, runtime
from canter.experiment.folder import read_metrics
from canter.sweeps import engines
from canter.sweeps.settings import JobResources, Sweep
from canter.sweeps.trials import run_name

BASE = {"env": f"{TOYS}:Guess", "steps": 256, "num_envs": 4, "agent": small("ppo"), "evaluation": {"episodes": 0}}
ENDLESS = {"steps": 1e9, "max_seconds": 100, "log_every": 1, "checkpoint": {"every_seconds": 0.2}}


def write(base=None, **sweep):
    Path("sweep.yaml").write_text(json.dumps({"base": BASE | (base or {}), **sweep}))
    return "sweep.yaml"


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def has_saved(pattern):
    return list(Path("out").glob(f"{pattern}/checkpoints/step-*[0-9]"))


@pytest.mark.slow
def test_a_grid_outlives_a_failure_and_goes_on_when_run_again(capsys):
    Path("env.py").write_text(Path(TOYS).read_text().replace('"raise":', '"=raise" and not Path("fixed").exists():'))
    write({"env": "env.py:Faulty", "env_kwargs": {"at": 40}}, grid={"env_kwargs": {"fault": ["=raise", "../[b]"]}})
    assert cli.main(["sweep", "sweep.yaml", "--out", "out"]) == 1
    printed, rows = capsys.readouterr().out, list(csv.DictReader(Path("out/summary.csv").read_text().splitlines()))
    assert "failed: ZeroDivisionError: the sensor broke" in printed
    assert "../[b]" in printed
    assert [(row["env_kwargs.fault"], row["status"]) for row in rows] == [("'=raise", "failed"), ("../[b]", "finished")]
    good = Path("out", rows[1]["run"], "status.json")
    finished_at, before = good.stat().st_mtime_ns, read_metrics(Path("out", rows[0]["run"]))
    Path("fixed").touch()
    assert [row["error"] for row in canter.sweep("sweep.yaml", out="out", quiet=True)] == [None, None]
    assert good.stat().st_mtime_ns == finished_at
    assert read_metrics(Path("out", rows[0]["run"]))[: len(before)] == before
    Path("env.py").write_text(Path("env.py").read_text().replace("length=1000", "length=999"))
    assert all("env.py has changed" in row["error"] for row in canter.sweep("sweep.yaml", out="out", quiet=True))


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ({"grid": {"seed": [1, 2], "agent.gama": [0.9]}}, "Did you mean 'agent.gamma'"),
        ({"grid": {"algo": ["ppo", "dqn"]}}, r'at \{"algo": "dqn"\}: agent.minibatch_size is not a setting'),
        ({"grid": {"env": [BASE["env"], "Nothing-v0"]}}, "Unknown env 'Nothing-v0'"),
        ({"grid": {"agent.minibatch_size": [8, 10**6]}}, "must be from 1 to 64"),
        ({"grid": {"seed": 3}}, "must be a list"),
        ({"grid": {f"env_kwargs.k{n}": [0, 1] for n in range(60)}}, "a sweep may have 10,000"),
        ({"grid": {"seed": [1]}, "population": {"size": 2}}, "just one of"),
        ({"population": {"mutate": {"agent.epochs": [1, 9]}}}, "must be a coefficient"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(sweep, words):
    with pytest.raises(CanterError, match=words):
        canter.sweep(write(**sweep), out="out")
    assert not Path("out").exists()


@given(st.dictionaries(st.text(), st.text() | st.floats(), min_size=1))
def test_any_values_make_one_plain_folder_name(point):
    name = run_name(point)
    assert (Path("out") / name).resolve().parent == Path("out").resolve()
    assert name.isascii()
    assert len(name) < 100


@pytest.mark.parametrize(
    ("each", "expected"), [(None, ["4", "6", "7", "4"]), (0.5, ["4", "6", "7", "4"]), (0, [""] * 4)]
)
def test_local_jobs_share_cores_and_gpus(monkeypatch, each, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    monkeypatch.setattr(engines, "usable_cores", lambda: 9)
    monkeypatch.setattr(engines, "Process", lambda work, variables: mock.Mock(gpus=variables["CUDA_VISIBLE_DEVICES"]))
    assert runtime.visible_gpus() == ["4", "6", "7"]
    with engines.local(Sweep(resources=JobResources(gpus=each)), Path(), None, 4, None) as engine:
        assert (engine.parallel, engine.cores, [engine.start(None, place).gpus for place in range(4)]) == (
            4,
            2,
            expected,
        )


def assert_on_loopback(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for link in (getattr(process, "net_connections", None) or process.connections)():  # rl_games pins psutil 5
                address = ipaddress.ip_address((link.raddr or link.laddr).ip)
                assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, (process.cmdline()[:3], link)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", "ray"])
def test_ctrl_c_saves_and_leaves_no_process(engine):
    if engine == "ray":
        pytest.importorskip("ray")
    flags = "--out", "out", "--engine", engine, "--parallel", 1
    sweep = command("sweep", write(ENDLESS, grid={"seed": [1, 2]}), *flags, start=True, start_new_session=True)
    try:
        wait_until(lambda: has_saved("seed-1*") or sweep.poll() is not None)
        children = psutil.Process(sweep.pid).children(recursive=True)
        assert_on_loopback(children)
        assert not any("dashboard.py" in " ".join(child.cmdline()) for child in children if child.is_running())
        with pytest.raises(CanterError, match="Another sweep is running"):
            canter.sweep("sweep.yaml", out="out")
    finally:
        os.killpg(sweep.pid, signal.SIGINT)
    assert sweep.wait(60) == 130
    assert [status(path)["status"] for path in Path("out").glob("seed-*")] == ["interrupted"]
    assert [child for child in psutil.wait_procs(children, 15)[1] if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
def test_a_population_copies_mutates_records_and_compiles_once(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    base = {"steps": 640, "agent": small("ppo", learning_rate=1e-20, schedule="constant")}
    write(base, population={"size": 2, "every": 320, "mutate": {"agent.learning_rate": [1e-25, 1e-15]}})
    rows = canter.sweep("sweep.yaml", out="out", quiet=True)
    lineage = [json.loads(line) for line in Path("out/lineage.jsonl").read_text().splitlines()]
    strong, weak = sorted(lineage[2:], key=lambda entry: entry["parent"] is not None)
    assert (weak["parent"], strong["parent"]) == (strong["member"], None)
    assert weak["score"] <= strong["score"]
    rates = [entry["settings"]["agent.learning_rate"] for entry in (weak, strong)]
    assert 1 < max(rates) / min(rates) <= 5
    assert read_metrics(Path(f"out/member-{weak['member']}"))[-1]["learning_rate"] == pytest.approx(
        rates[0], abs=0, rel=1e-6
    )
    assert len({saved(f"out/member-{n}", "policy")["actor/head/linear/weight"].tobytes() for n in (0, 1)}) == 1
    assert len(list(Path("cache").glob("jit_placed-*cache"))) == 1
    assert canter.sweep("sweep.yaml", out="out", quiet=True) == rows


@pytest.mark.slow
def test_a_search_prunes_ranks_by_time_and_goes_on():
    pytest.importorskip("optuna")
    ranges = {"agent.learning_rate": [5e-3, 1e-9], "seed": {"low": 0, "high": 99}}
    base = {"steps": 60_000, "stop_at_return": 3.9, "log_every": 64, "agent": small("ppo", schedule="constant")}
    Path("out").mkdir()
    tried = [{"agent.learning_rate": json.dumps(rate), "seed": 1} for rate in (5e-3, 5e-3, 5e-3, 1e-9)]
    Path("out/trials.json").write_text(json.dumps(tried))
    write(base | {"steps": 12_000}, search={"ranges": ranges, "trials": 3, "objective": "seconds_to_return"})
    first = canter.sweep("sweep.yaml", out="out", quiet=True)
    assert [row["status"] for row in first] == ["reached"] * 3
    assert [row["seconds"] for row in first] == sorted(row["seconds"] for row in first)
    write(base, search={"ranges": ranges, "trials": 5, "objective": "steps_to_return"})
    rows = {row["run"]: row for row in canter.sweep("sweep.yaml", out="out", quiet=True)}
    assert all(rows[row["run"]] == row for row in first)
    assert (rows["trial-003"]["status"], type(rows["trial-004"]["seed"])) == ("pruned", int)
    assert rows["trial-003"]["env_steps"] < 60_000


def writer_of(run):
    """The process among our own that holds a run's lock."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(file.path == str((run / ".lock").resolve()) for file in child.open_files()):
                return child
    return None


@contextlib.contextmanager
def once_saved(pattern, disturb):
    """Disturbs a run that is under way. Once it has gone on from its checkpoint elsewhere, it is asked to end."""
    seen = {}

    def watch():
        run = wait_until(lambda: has_saved(pattern))[0].parent.parent
        try:
            disturb(first := writer_of(run))
            seen["steps"] = checkpoints.Checkpoint.open(checkpoints.listing(run, "step")[0]).record["env_steps"]
            seen["first_row"] = read_metrics(run)[0]
            wait_until(lambda: writer_of(run) not in (None, first))
        finally:
            run.with_name(f"{run.name}.pruned").touch()

    thread = threading.Thread(target=watch)
    thread.start()
    yield seen
    thread.join()


def assert_resumed(row, seen):
    rows = read_metrics(Path("out", row["run"]))
    assert (row["error"], rows[0]) == (None, seen["first_row"])
    assert rows[-1]["env_steps"] > seen["steps"]


@pytest.mark.slow
def test_a_preempted_slurm_job_saves_and_is_queued_again(monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    write(ENDLESS, grid={"seed": [1]}, slurm={"cluster": "local"})
    with once_saved("seed-1*", lambda job: job.send_signal(signal.SIGUSR2)) as seen:
        (row,) = canter.sweep("sweep.yaml", out="out", engine="slurm", quiet=True)
    assert_resumed(row, seen)


@pytest.mark.slow
def test_killing_one_of_two_ray_nodes_loses_nothing():
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    with engines.ray_on_loopback():
        cluster = cluster_utils.Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False}
        )
    try:
        with engines.ray_on_loopback():
            nodes = [cluster.add_node(num_cpus=1) for _ in range(2)]

        def kill_node(job):
            finished.update({path: path.read_bytes() for path in Path("out").glob("steps-256*/*.json*")})
            (doomed,) = [node for node in nodes if node.all_processes["raylet"][0].process.pid == job.ppid()]
            for process in [job.parent(), *job.parent().children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            assert doomed.all_processes["raylet"][0].process.wait() != 0

        finished = {}
        write(ENDLESS, grid={"steps": [256, 10**9]})
        with engines.ray_on_loopback(), once_saved("steps-1000*", kill_node) as seen:
            short, long = canter.sweep(
                "sweep.yaml", out="out", engine="ray", address=cluster.address, parallel=1, quiet=True
            )
    finally:
        cluster.shutdown()
    assert (short["status"], len(finished)) == ("finished", 2)
    assert all(path.read_bytes() == content for path, content in finished.items())
    assert_resumed(long, seen)


def test_text_in_a_csv_stays_text():
    content = files.format_csv([{"=name": "+1", "score": -1.5}, {"=name": " @x,\n", "score": None}]).decode()
    assert list(csv.reader(content.splitlines(True))) == [["'=name", "score"], ["'+1", "-1.5"], ["' @x,\n", ""]]
