"""MuJoCo tasks, stepped as one batch on a thread pool."""
