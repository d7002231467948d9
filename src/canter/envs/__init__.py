"""One adapter for each simulator. Nothing here imports JAX unless its simulator does."""
