"""Where a sweep's jobs run: in local processes, on Ray, or on Slurm."""

import contextlib
import functools
import math
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from canter.core.errors import CanterError
from canter.core.extras import require
from canter.core.machine import usable_cores
from canter.experiment import runtime
from canter.experiment.processes import Handle, Outcome, Process, Start, Work, attempt, run_all
from canter.sweeps.settings import Sweep
from canter.sweeps.trials import Trial

_SLURM_JOBS = 64


class Engine(NamedTuple):
    start: Start
    parallel: int
    cores: int

    def run(self, trials: Iterable[Trial], tick: Work = lambda: None) -> Iterator[tuple[Trial, Exception | None]]:
        """Each trial with its error, as they end."""
        started: list[Trial] = []

        def works() -> Iterator[Work]:
            for trial in trials:
                started.append(trial)
                yield functools.partial(trial.train, self.cores, str(Path.cwd()))

        for index, outcome in run_all(works(), self.parallel, self.start, tick):
            yield started[index], outcome.error


@contextlib.contextmanager
def local(sweep: Sweep, out: Path, parallel: int | None, runs: int, address: None) -> Iterator[Engine]:
    cores, each = sweep.resources.cores, sweep.resources.gpus
    gpus = runtime.visible_gpus() if each != 0 else []
    if each and each > len(gpus):
        raise CanterError(f"resources.gpus is {each:g}, and this machine has {len(gpus)}.")
    fitting = min(max(usable_cores() // (cores or 1), 1), int(len(gpus) / each) if each else runs)
    parallel = min(parallel or fitting, runs)

    processes: dict[int, Process] = {}

    def start(work: Work, place: int) -> Handle:
        if place in processes and processes[place].is_idle:
            return processes[place].take(work)
        count = math.ceil(each or 1)
        own = [gpus[(place * count + index) % len(gpus)] for index in range(count)] if gpus else []
        processes[place] = Process(work, {"CUDA_VISIBLE_DEVICES": ",".join(own)} if gpus or each == 0 else {})
        return processes[place]

    try:
        yield Engine(start, parallel, cores or max(usable_cores() // parallel, 1))
    finally:
        for process in processes.values():
            process.close()


@contextlib.contextmanager
def ray_on_loopback() -> Iterator[None]:
    """Ray nodes started within this listen on loopback, and report to nobody.

    Even without a dashboard or usage reports, Ray's API server asks cloud metadata addresses where it is running.
    No setting stops that, so it is not started.
    """
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


class _RayTask(Handle):
    def __init__(self, reference: Any) -> None:
        self._reference = reference

    def poll(self) -> Outcome | None:
        import ray

        try:
            return ray.get(self._reference) if ray.wait([self._reference], timeout=0)[0] else None
        except ray.exceptions.RayError as error:
            return Outcome(RuntimeError(str(error)))

    def stop(self) -> None:
        import ray

        ray.cancel(self._reference)  # a Ctrl-C, to the task


@contextlib.contextmanager
def on_ray(sweep: Sweep, out: Path, parallel: int | None, runs: int, address: str | None) -> Iterator[Engine]:
    """Ray runs a job again elsewhere when its node is lost, and the job then resumes."""
    require("ray", "ray", "--engine ray")
    own, cores = sweep.resources, sweep.resources.cores or 1
    with contextlib.nullcontext() if address else ray_on_loopback():
        import ray

        instance: dict[str, Any] = {} if address else {"num_cpus": usable_cores(), "include_dashboard": False}
        try:
            if not (borrowed := ray.is_initialized()):
                ray.init(address or "local", **instance, logging_level="error", log_to_driver=False)
        except ConnectionError as error:
            raise CanterError(f"No Ray cluster answers at {address}: {error}") from error
    try:
        needs, nodes = (
            {"CPU": cores, "GPU": own.gpus or 0},
            [node["Resources"] for node in ray.nodes() if node["Alive"]],
        )
        room = sum(int(min(node.get(name, 0) / need for name, need in needs.items() if need)) for node in nodes)
        if not (room or address):  # a cluster may yet grow
            raise CanterError(f"Each job needs {cores} cores and {own.gpus or 0:g} GPUs, and this machine has fewer.")
        resources = {"num_cpus": cores, "num_gpus": own.gpus, "memory": own.memory_gb and int(own.memory_gb * 1e9)}
        task = ray.remote(**resources, max_calls=1, max_retries=10)(attempt)
        yield Engine(lambda work, _: _RayTask(task.remote(work)), parallel or max(room, 1), cores)
    finally:
        if not borrowed:
            ray.shutdown()


class _Requeued:
    """Training takes Slurm's warning signal itself, to save. It is then handed on to submitit, which requeues."""

    def __call__(self, work: Work) -> Outcome:
        try:
            return attempt(work)
        except SystemExit as stop:
            if stop.code == 128 + signal.SIGUSR2:
                signal.raise_signal(signal.SIGUSR2)
            raise

    def checkpoint(self, work: Work) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self, work)


class _SlurmJob(Handle):
    def __init__(self, job: Any) -> None:
        self._job, self._cancelled = job, False

    def poll(self) -> Outcome | None:
        if self._cancelled:  # it saves as Slurm ends it, and the queue may take minutes to say so
            return Outcome(RuntimeError("cancelled"))
        if not self._job.done():
            return None
        return Outcome(RuntimeError(str(error))) if (error := self._job.exception()) else self._job.result()

    def stop(self) -> None:
        self._cancelled = True
        self._job.cancel(check=False)


@contextlib.contextmanager
def on_slurm(sweep: Sweep, out: Path, parallel: int | None, runs: int, address: None) -> Iterator[Engine]:
    require("submitit", "slurm", "--engine slurm")
    import submitit

    own, parameters, cores = sweep.resources, dict(sweep.slurm), sweep.resources.cores or 1
    try:
        cluster = parameters.pop("cluster", "slurm")
        executor = submitit.AutoExecutor(out / "slurm", cluster=cluster, slurm_max_num_timeout=100)
        shared = {"mem_gb": own.memory_gb, "gpus_per_node": own.gpus and math.ceil(own.gpus)}
        executor.update_parameters(
            name="canter",
            timeout_min=own.minutes,
            cpus_per_task=cores,
            **{name: value for name, value in shared.items() if value},
            **{f"slurm_{name}": value for name, value in parameters.items()},
        )
    except (RuntimeError, ValueError, NameError) as error:
        raise CanterError(f"Jobs cannot be sent to Slurm: {error}") from error
    yield Engine(lambda work, _: _SlurmJob(executor.submit(_Requeued(), work)), parallel or _SLURM_JOBS, cores)


ENGINES: dict[str, Callable[..., Any]] = {"local": local, "ray": on_ray, "slurm": on_slurm}
