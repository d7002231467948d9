"""Reads the files of rl_games 1.6.5. No other package knows its keys."""
