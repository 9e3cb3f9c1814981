"""Flash attention becomes the model's default attention, which computes the same thing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..queries import answers
from ..rules.vocabulary import CPU, GPU, Argument, Replacement, Rule, device, flag, needs_gpu
from .accelerate import placement

NAME = "Transformers"
FRAMEWORK = "torch"
TESTED = {"transformers": ["5.27.1"]}


def _is_flash(name: Any) -> bool:
    """`name` is such as "flash_attention_2" or "kernels-community/flash-attn", or a dict of them by sub-model."""
    return any(map(_is_flash, name.values())) if isinstance(name, dict) else isinstance(name, str) and "flash" in name


def _without_flash(name: Any) -> Any:
    if isinstance(name, dict) and _is_flash(name):
        return {part: _without_flash(each) for part, each in name.items()}
    # None is sdpa where the model has it, and eager where it has not.
    return None if _is_flash(name) else name


def _training_on_cpu(original: Callable[..., None], arguments: Any, args: Any, kwargs: Any) -> None:
    arguments.use_cpu = arguments.use_cpu or not answers.always_pretends()
    arguments.tf32 = arguments.tf32 and None
    if arguments.ddp_backend == "nccl":
        arguments.ddp_backend = "gloo"
    original(*args, **kwargs)


_ATTENTION = Argument(
    "loses flash attention", lambda name: GPU if _is_flash(name) else None, _without_flash, label="cuda"
)
_LOADING = {
    **placement(follows=True, loads=True),
    "attn_implementation": _ATTENTION,
    "use_flash_attention_2": needs_gpu(False),
}
_MODEL = "transformers.modeling_utils:PreTrainedModel"

RULES = [
    Rule(f"{_MODEL}.from_pretrained", _LOADING),
    Rule("transformers.models.auto.modeling_auto:Auto*.from_pretrained", _LOADING),
    # Every other way to ask for flash attention, such as a config, ends here.
    Rule(f"{_MODEL}._check_and_adjust_attn_implementation", attn_implementation=_ATTENTION),
    Rule(
        "transformers.pipelines:pipeline",
        # A `device` must not be added beside a `device_map`.
        device=device("cpu", loads=True, only_named=True),
        **placement(follows=True, loads=True),
    ),
    *(
        Rule(f"transformers.{target}", use_cpu=flag(on=CPU), no_cuda=flag(on=CPU))
        for target in ("training_args:TrainingArguments", "training_args_seq2seq:Seq2SeqTrainingArguments")
    ),
    # Subclasses are dataclasses with an __init__ of their own, and only this in common.
    Replacement(
        "transformers.training_args:TrainingArguments.__post_init__",
        _training_on_cpu,
        "sets `use_cpu` except under `--pretend always`, drops `tf32`, and turns nccl into gloo",
        says=None,
    ),
]
