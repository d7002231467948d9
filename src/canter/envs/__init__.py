"""One adapter for each simulator. Nothing here imports JAX unless its simulator does."""

TOLERATED_DIVERGENCES = 10
"""So few diverged steps never fail a run that allows any, however early they come."""
