"""A package whose CUDA extension was never compiled."""
