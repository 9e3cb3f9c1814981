"""Decides what a program is told when it asks whether there is a GPU, or where a tensor is."""
