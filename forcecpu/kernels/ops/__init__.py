"""The computations, one file per family. Only these import torch."""
