"""Reduced precision: tensors keep their dtype and size, and the arithmetic is made fast and complete.

Nothing is put in an operator's way until a program has met a reduced dtype.
"""
