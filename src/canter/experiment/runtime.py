"""Process-wide settings that training's speed depends on."""

import contextlib
import logging
import os
import re
import subprocess
from collections.abc import Iterator

import jax
import platformdirs
import threadpoolctl

from canter.core.machine import usable_cores

log = logging.getLogger("canter")


def configure_jax(cores: int | None = None) -> None:
    """Takes full effect only before JAX's first computation, and leaves alone what the user has set."""
    if cores or "PJRT_NPROC" not in os.environ:  # XLA would size its pool by the host, not the container
        os.environ["PJRT_NPROC"] = str(cores or usable_cores())
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other seeds, or a torch simulator, share the GPU
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing a small call to a thread doubles its cost
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("canter") / "jax"
        with contextlib.suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
        if os.access(cache, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(cache))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def notice_unused_gpu() -> None:
    if jax.default_backend() == "cpu" and not os.environ.get("JAX_PLATFORMS") and visible_gpus():
        log.warning(
            "An NVIDIA GPU is present, but this JAX cannot use it, so training runs on the CPU. To use it: "
            'pip install "jax[cuda13]"'
        )


def visible_gpus() -> list[str]:
    """The NVIDIA GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name not in ("", "-1")]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=5, check=False, text=True)
        return re.findall(r"^GPU (\d+)", listing.stdout, re.MULTILINE)
    return []


@contextlib.contextmanager
def training_context(debug: bool) -> Iterator[None]:
    """BLAS threads would only spin beside the simulator's, as the matrices that reach BLAS are small."""
    import scipy.linalg  # noqa: F401  (JAX's QR uses SciPy's BLAS, which must be loaded to be limited)

    with threadpoolctl.threadpool_limits(1, "blas"), jax.disable_jit(debug):
        yield
