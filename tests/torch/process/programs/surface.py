"""Prints the public names of torch's device modules that forcecpu neither patches nor lists here with a reason."""

import inspect
import re

import torch

import forcecpu

LEFT_ALONE = {
    r"\w+Storage": "builds an UntypedStorage, which is patched",
    r"\w*Error|cudaStatus": "exceptions and status codes",
    r"device_of": "a subclass of `device`, which is patched",
    r"get_arch_list|get_gencode_flags|has_half|has_magma|[A-Z_]+": "describes the build, and needs no GPU",
    r"amp|graphs|memory|nvtx|profiler|random|sparse|streams|jiterator|comm|nccl": "a module whose contents are patched",
    r"gds|tunable|green_contexts|graph_annotations": "a module of bindings that raise torch's own errors",
}

forcecpu.disable()
MODULES = (torch.cuda, torch.accelerator)
before = [dict(vars(module)) for module in MODULES]
methods = {cls: dict(vars(cls)) for names in before for cls in names.values() if inspect.isclass(cls)}
forcecpu.enable(quiet=True)
torch.ones(1).cuda()

for module, originals in zip(MODULES, before):
    for name, original in originals.items():
        home = original.__name__ if inspect.ismodule(original) else getattr(original, "__module__", module.__name__)
        is_public = not name.startswith("_") and (name in module.__all__ or home.startswith(module.__name__))
        patched = getattr(module, name) is not original
        if inspect.isclass(original):
            patched = patched or any(vars(original)[key] is not value for key, value in methods[original].items())
        if is_public and not patched and not any(re.fullmatch(pattern, name) for pattern in LEFT_ALONE):
            print(f"{module.__name__}.{name}")
