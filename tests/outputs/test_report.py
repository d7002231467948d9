import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter import CanterError, cli
from canter.experiment import folder
from canter.outputs.curves import interquartile_mean

TRAP = "=<img src=x onerror=document.title=1><script>document.title=2<" + "\\script>$_{$"


def make_run(name, level, seed=0, gamma=0.99, rows=10, status="finished"):
    path = Path(name)
    path.mkdir(parents=True)
    folder.write_config(path, {"env": "Toy-v0", "algo": "ppo", "seed": seed, "agent": {"gamma": gamma}})
    folder.write_status(path, status, "<b>boom</b>" if status == "failed" else "steps")
    lines = [
        {"env_steps": 100 * n, "seconds": n, "episode_return": level * n, "time/learn": 2.0} for n in range(1, rows + 1)
    ]
    (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def runs():
    for seed, level in enumerate((1, 2, 3, 100)):
        make_run(f"all/a/seed-{seed}", level, seed)
    make_run(f"all/{TRAP}/seed-0", 4, gamma=0.9)
    make_run(f"all/{TRAP}/seed-1", -2, 1, 0.9, rows=2, status="failed")
    make_run("all/stillborn", 0, gamma=0.5, rows=0, status="failed")
    return "all"


@given(st.lists(st.floats(-1e6, 1e6), min_size=1))
def test_the_interquartile_mean(values):
    assert interquartile_mean(np.array(values)) == pytest.approx(scipy.stats.trim_mean(values, 0.25), abs=1e-6)


def test_seeds_are_grouped_and_a_failed_run_still_counts(runs, monkeypatch):
    monkeypatch.chdir(runs)
    assert cli.main(["report", "a", TRAP, "stillborn", "a/seed-0", "--out", "r.csv"]) == 0
    last = {row["group"]: row for row in csv.DictReader(Path("r.csv").read_text().splitlines())}
    assert [(row["runs"], row["unfinished"], row["iqm"], row["agent.gamma"]) for row in last.values()] == [
        ("4", "0", "25.0", "0.99"),
        ("2", "1", "18.0", "0.9"),
        ("1", "1", "", "0.5"),
    ]
    assert 10 <= float(last["a"]["low"]) < 25 < float(last["a"]["high"]) <= 1000
    assert f"'{TRAP}" in last


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_figures(runs, kind, start):
    pytest.importorskip("matplotlib")
    assert canter.report(runs, out=f"r.{kind}").read_bytes().startswith(start)


def test_in_a_browser_names_stay_text(runs, tmp_path):
    pytest.importorskip("matplotlib")
    page = canter.report([runs]).read_text()
    assert "<img" not in page
    assert "failed: &lt;b&gt;boom" in page
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-first-run", f"--user-data-dir={tmp_path / 'browser'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    line = [browser, *flags, "--dump-dom", Path("report.html").absolute().as_uri()]
    shown = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>Canter report</title>" in shown
    assert "<img" not in shown
    assert shown.count('<tr class="trouble">') == 2


def test_mistakes_are_named_and_write_nothing(runs):
    with pytest.raises(CanterError, match="nowhere is not a run folder"):
        canter.report(runs, "nowhere", out="r.csv")
    with pytest.raises(CanterError, match=r"must end in \.html"):
        canter.report(runs, out="r.txt")
    assert not list(Path().glob("r.*"))
