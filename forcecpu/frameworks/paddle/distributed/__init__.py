"""Several GPUs and several ranks."""
