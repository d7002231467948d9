"""Replay memory, written and sampled inside compiled code."""
