"""Sends rows of metrics to Weights & Biases."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from canter.core.errors import CanterError


@contextlib.contextmanager
def tracked(target: str, run: Path, config: Mapping[str, Any]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """`target` is `PROJECT` or `ENTITY/PROJECT`. A resumed run goes on in the same run there."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    if not (known := run / "wandb" / "id").exists():
        known.parent.mkdir(exist_ok=True)
        known.write_text(uuid.uuid4().hex)
    entity, _, project = target.rpartition("/")
    where: dict[str, Any] = {"entity": entity or None, "project": project, "id": known.read_text(), "dir": run}
    settings = wandb.Settings(quiet=True, console="off", x_disable_meta=True, x_disable_stats=True)
    try:
        remote = wandb.init(
            **where, name=run.name, config=dict(config), resume="allow", reinit="create_new", settings=settings
        )
    except wandb.Error as error:
        raise CanterError(
            f"Weights & Biases did not start: {error} Run `wandb login`, or set WANDB_MODE=offline."
        ) from error
    with remote:
        remote.define_metric("*", step_metric="env_steps")
        yield lambda row: remote.log({name: value for name, value in row.items() if value is not None})
