"""The types that every other package shares. Only `agent`, `reduce` and `trees` import JAX."""
