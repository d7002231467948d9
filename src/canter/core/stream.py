"""The one place that reads episode boundaries out of the stream. Works on NumPy and JAX arrays alike."""

from typing import NamedTuple

from canter.core.types import Array, Step


class Transitions(NamedTuple):
    """What happened between each row and the next; every array is `[time, slots]`."""

    valid: Array
    """A real action led to a real outcome. Reset fillers, abandoned steps and empty slots are not valid."""
    terminal: Array
    """Nothing follows, so there is no value to bootstrap from. A termination wins over a time limit."""
    ended: Array
    """The episode ended for either reason, which cuts traces."""
    replaced: Array
    """The next row already shows a new episode, so the outcome is its `final_obs`."""


def transitions(steps: Step) -> Transitions:
    """The T transitions between T + 1 rows."""
    ended, first = steps.terminated | steps.truncated, steps.first
    acted = steps.active[:-1] & (first[:-1] | ~ended[:-1])
    valid = acted & (ended[1:] | ~first[1:])
    return Transitions(valid, valid & steps.terminated[1:], valid & ended[1:], valid & first[1:])
