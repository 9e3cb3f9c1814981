"""Serves the import or the build of a CUDA-only extension."""
