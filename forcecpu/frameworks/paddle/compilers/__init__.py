"""Compiled graphs, whose operators do not pass through Python."""
