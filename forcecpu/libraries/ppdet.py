"""The trainers take Paddle's default place, whatever `use_gpu` says, so each is logged unless the program has
made that place the CPU.

`Detector` is in the repository's `deploy` folder and in no package. Its rule is tested on an outline of that script.
"""

from ..rules.vocabulary import Rule, ScriptRule, device, flag, hint, needs_gpu
from ._default_device import OnPaddleDefault

NAME = "PaddleDetection"
FRAMEWORK = "paddle"
TESTED = {"paddledet": ["2.3.0", "2.6.0"]}
RULES = [
    # `use_gpu` stays as it is: the trainers read it again to switch mixed precision and SyncBatchNorm on.
    *(
        OnPaddleDefault(f"ppdet.engine:{name}", {"cfg.use_gpu": hint()})
        for name in ("Trainer", "Trainer_DenseTeacher", "Tracker")
    ),
    # Left on "GPU", a detector accepts its `trt_*` run modes, and its predictor is redirected and weighed.
    *(
        ScriptRule(f"{module}:Detector", device=device(unset=None))
        for module in ("infer", "python.infer", "deploy.python.infer", "det_infer")
    ),
    # These end the process on a build without the accelerator.
    Rule("ppdet.utils.check:check_gpu", use_gpu=flag(False)),
    *(
        Rule(f"ppdet.utils.check:check_{kind}", {f"use_{kind}": needs_gpu(False, label=kind)})
        for kind in ("xpu", "npu", "mlu")
    ),
]
