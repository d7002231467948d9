"""Pure maths on JAX arrays."""
