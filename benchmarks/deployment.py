"""Times what users do with a finished run. Run it on a quiet machine: python benchmarks/deployment.py"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
from common import machine, record

import canter


def mean_return(act: Callable[[Any], Any]) -> float:
    env, total = gymnasium.make("Hopper-v5"), 0.0
    for seed in range(10):
        obs, ended = env.reset(seed=seed)[0], False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, ended = total + float(reward), terminated or truncated
    return round(total / 10, 2)


def microseconds(call: Callable[[], Any]) -> float:
    return round(1e6 * statistics.median(timeit.repeat(call, number=1, repeat=2000)), 1)


def seconds(*arguments: Any) -> float:
    began = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("canter"), *map(str, arguments)], check=True, capture_output=True)
    return round(time.perf_counter() - began, 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run = canter.train("Hopper-v5", "ppo", steps=300_000, seed=1, out=Path(scratch, "run"), quiet=True).path
        commands = {"help": seconds("--help"), "export": seconds("export", run, file := Path(scratch, "policy.onnx"))}
        commands |= {"eval": seconds("eval", run), "check": seconds("check", "Hopper-v5")}
        commands |= {"video": seconds("play", run, "--video", Path(scratch, "hop.mp4"))}
        for number in range(100):
            shutil.copytree(run, copy := Path(scratch, "many", str(number)))
            config = (copy / "config.yaml").read_text().replace("gamma: 0.99\n", f"gamma: 0.9{number % 10}\n")
            (copy / "config.yaml").write_text(config)
        commands["report_of_100"] = seconds("report", Path(scratch, "many"), "--out", Path(scratch, "report.html"))
        policy, session, obs = canter.load(run), onnxruntime.InferenceSession(file), np.zeros((1, 11), np.float32)
    row = {
        "onnx_microseconds": microseconds(lambda: session.run(None, {"obs": obs})),
        "predict_microseconds": microseconds(lambda: policy.predict(obs[0])),
        "onnx_return": mean_return(lambda obs: session.run(None, {"obs": np.float32([obs])})[0][0]),
        "predict_return": mean_return(lambda obs: policy.predict(obs)[0]),
    }
    record("deployment", row | {f"{name}_seconds": own for name, own in commands.items()} | machine("onnxruntime"), ())
