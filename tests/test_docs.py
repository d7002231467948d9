"""The manual's examples run, and its links and reference are current."""

import re
import runpy
from pathlib import Path

import pytest
from helpers import assert_same, saved, stop_after

import canter
from canter.experiment.files import read_yaml
from canter.sweeps.command import choose_strategy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    pytest.param(language, code, id=f"{page.name}-{index}")
    for page in PAGES
    for index, (language, code) in enumerate(
        re.findall(r"```(python|yaml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    )
]
NEEDS = {"onnx": "onnxruntime", "pettingzoo": "mpe2", "pgx/": "pgx", "search:": "optuna"}


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_example(language, code):
    Path(f"example.{language}").write_text(code, "utf-8")
    for mark, package in NEEDS.items():
        if mark in code:
            pytest.importorskip(package)
    if language == "yaml" and "base:" in code:
        assert choose_strategy(Path("example.yaml"), read_yaml(Path("example.yaml")), Path("out")).count > 1
    elif language == "yaml":
        assert canter.check("example.yaml")["steps_per_second"] > 0
    else:
        runpy.run_path("example.python", run_name="example")
        assert list(Path("runs").glob("*/checkpoints/step-*"))


def test_the_quadruped_resumes_with_its_random_physics():
    settings = {"steps": 300, "num_envs": 4, "quiet": True, "evaluation": {"episodes": 0}, "log_every": 1}
    settings["agent"] = {"optimizer": "adam", "network": {"hidden": [8]}}
    whole = canter.train(ROOT / "examples/quadruped.yaml", out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        canter.train(ROOT / "examples/quadruped.yaml", out="run", callbacks=stop_after(100), **settings)
    resumed = canter.resume("run", env=f"{ROOT}/examples/quadruped.py:Quadruped", quiet=True)
    assert_same(resumed.policy.module, whole.policy.module)
    assert len(set(saved("run", "runner")["env/model/body_mass"][:, 1])) == 4
    assert resumed.policy.module.inputs == ("policy",)


def test_the_config_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/generate_config.py"))["reference"]() == (ROOT / "docs/config.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#:]+)\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
