"""`canter list`: what is installed."""

from typing import Any

from canter import presets
from canter.agents import ALGORITHMS
from canter.core.extras import installed
from canter.envs.registry import SIMULATORS


def catalog() -> dict[str, Any]:
    """The algorithms, each preset's algorithms with its default first, and whether each simulator is installed."""
    return {
        "algorithms": list(ALGORITHMS),
        "presets": {name: list(presets.read(name)) for name in presets.names()},
        "simulators": {
            name: {"installed": installed(package), "for": purpose} for name, (package, purpose) in SIMULATORS.items()
        },
    }
