"""Operators that exist only for a GPU, or that answer differently on a CPU."""
