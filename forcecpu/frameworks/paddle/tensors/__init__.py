"""Creating and moving tensors and models."""
