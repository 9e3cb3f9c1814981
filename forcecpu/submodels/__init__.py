"""Runs some sub-models on the CPU while the rest of the program keeps the GPU.

This works on real tensors, and the virtual GPU plays no part. Each framework supplies a `Backend`.
"""
