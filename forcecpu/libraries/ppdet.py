"""The trainers take Paddle's default place, whatever `use_gpu` says, so every one that is built is logged."""

from ..patching.rules import Rule, flag, hint, needs_gpu

NAME = "PaddleDetection"
FRAMEWORK = "paddle"
TESTED = {"paddledet": ["2.6.0"]}
RULES = [
    # `use_gpu` stays as it is: the trainers read it again to switch mixed precision and SyncBatchNorm on.
    *(Rule(f"ppdet.engine:{name}", {"cfg.use_gpu": hint()}) for name in ("Trainer", "Trainer_DenseTeacher", "Tracker")),
    # These end the process on a build without the accelerator.
    Rule("ppdet.utils.check:check_gpu", use_gpu=flag(False)),
    *(
        Rule(f"ppdet.utils.check:check_{kind}", {f"use_{kind}": needs_gpu(False, label=kind)})
        for kind in ("xpu", "npu", "mlu")
    ),
]
