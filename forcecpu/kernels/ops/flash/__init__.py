"""flash_attn's functions. Tensors are (batch, length, heads, features), as in that package."""
