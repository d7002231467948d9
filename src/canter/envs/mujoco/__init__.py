"""MuJoCo tasks, stepped as one batch on a thread pool."""

from typing import Any


def actuator_names(model: Any) -> tuple[str, ...]:
    """An actuator without a name goes by that of the joint that it drives."""
    actuators = [model.actuator(index) for index in range(model.nu)]
    return tuple(own.name or (model.joint(own.trnid[0]).name if own.trntype[0] == 0 else "") for own in actuators)
