"""Runs: their config, outer loop, folder, checkpoints and evaluation."""
