"""The types that every other package shares. Only `agent`, `parallel`, `reduce` and `trees` import JAX."""
