"""Paddle's side of the border of a sub-model that runs on the CPU beside a real GPU."""
