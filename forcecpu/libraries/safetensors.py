"""The transfers of safetensors go through torch, and are logged there."""

from ..rules.vocabulary import Rule, device

NAME = "safetensors"
FRAMEWORK = "torch"
TESTED = {"safetensors": ["0.8.0"]}
# Programs that use the GPU load onto the CPU first, so that says nothing to follow mode.
RULES = [Rule(f"safetensors.torch:{name}", device=device(follows=False)) for name in ("load_file", "load_model")]
