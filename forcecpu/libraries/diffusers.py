"""With everything on the CPU there is nothing to offload, and xFormers computes what the default attention does."""

from __future__ import annotations

from ..rules.vocabulary import GPU, Replacement, Rule
from .accelerate import placement

NAME = "Diffusers"
FRAMEWORK = "torch"
TESTED = {"diffusers": ["0.43.0"]}

_PIPELINE = "diffusers.pipelines.pipeline_utils:DiffusionPipeline"
_MODEL = "diffusers.models.modeling_utils:ModelMixin"
_FOR_A_GPU = ("enable_group_offload", "enable_xformers_memory_efficient_attention")

RULES = [
    *(
        Rule(f"{owner}.from_pretrained", placement(follows=True, loads=True))
        for owner in (_PIPELINE, _MODEL, "diffusers.pipelines.auto_pipeline:AutoPipelineFor*")
    ),
    *(
        Replacement(f"{owner}.{method}", lambda *call: None, "does nothing", says=GPU)
        for owner, methods in (
            (_PIPELINE, ("enable_model_cpu_offload", "enable_sequential_cpu_offload", *_FOR_A_GPU)),
            (_MODEL, _FOR_A_GPU),
        )
        for method in methods
    ),
]
