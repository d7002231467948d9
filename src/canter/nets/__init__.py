"""Layers, encoders and heads. Layers take any leading batch axes, and weights are drawn with NumPy."""
