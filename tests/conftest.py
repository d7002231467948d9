import os
import tempfile
from pathlib import Path

# Set before JAX loads, and inherited by every subprocess. The cache lets tests share compiled programs.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir(), "canter-tests-jax")))
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0"
)  # these networks run for less time than they compile
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import pytest

from canter.experiment.runtime import configure_jax

configure_jax()
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
