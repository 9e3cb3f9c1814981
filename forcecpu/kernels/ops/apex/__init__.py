"""NVIDIA's apex: the kernels of one that is installed, and the classes and functions of one that is not."""
