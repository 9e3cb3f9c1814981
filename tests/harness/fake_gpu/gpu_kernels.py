"""Makes torch's CUDA build compute right values on the fake GPU.

usage: with-fake-gpu LOG python gpu_kernels.py SCRIPT ARGUMENTS...

The fake GPU's memory is host memory, so each CUDA kernel is replaced by the CPU's kernel on an alias of that memory.
Results are allocated by torch's own caching allocator: sizes, peaks and out-of-memory errors are torch's.
"""

import os
import runpy
import sys
import warnings

import torch

aten = torch.ops.aten
CPU = torch.device("cpu")
LAUNCH_NO_KERNEL = set(
    "empty empty_strided resize_ set_ record_stream is_pinned is_set_to _local_scalar_dense _efficientzerotensor "
    "_fused_sdp_choice _copy_from _copy_from_and_resize".split()
)
# These choose a back end or launch a kernel themselves.
COMPOSITES = ("copy_", "convolution", "convolution_backward", "_convolution")
TAKE_HOST_TENSORS = set("copy_ index index_put_ _index_put_impl_ _foreach_copy_ _ctc_loss _ctc_loss_backward".split())
RECURRENT = ("lstm.input", "lstm.data", "gru.input", "gru.data", "lstm_cell", "gru_cell")


def alias(tensor):
    """A CPU tensor on the same memory."""
    storage = tensor.untyped_storage()
    host = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
    empty = aten.empty.memory_format([0], dtype=tensor.dtype, device=CPU)
    result = empty.set_(host, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(result, tensor.is_conj())
    torch._C._set_neg(result, tensor.is_neg())
    return result


def upload(tensor):
    result = aten.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")
    alias(result).copy_(tensor)
    return result


def each(function, value):
    if isinstance(value, (list, tuple)):
        return type(value)(each(function, item) for item in value)
    return function(value)


class Call:
    """Takes one call's arguments to the host, and its results back."""

    def __init__(self, name):
        self.generator = None
        self._name = name
        # The host tensor is kept too, so that its id is not reused.
        self._origins = {}

    def to_host(self, value):
        if isinstance(value, torch.Tensor):
            if not value.is_cuda and value.dim() and self._name not in TAKE_HOST_TENSORS:
                found = f"found cuda:0 and cpu! ({self._name})"
                raise RuntimeError(f"Expected all tensors to be on the same device, but {found}")
            return self._standing_for(value, alias(value) if value.is_cuda else value)
        if isinstance(value, torch.Generator):
            self.generator = value
            return None
        return CPU if isinstance(value, torch.device) else value

    def to_resizable(self, value):
        """An `out` argument, which an alias could not be: its storage cannot grow."""
        return self._standing_for(value, self.to_host(value).clone())

    def write_back(self, host):
        alias(aten.resize_(self.to_gpu(host), host.shape)).copy_(host)

    def to_gpu(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        return self._origins[id(value)][0] if id(value) in self._origins else upload(value)

    def _standing_for(self, value, host):
        self._origins[id(host)] = value, host
        return host


def draw(generator, operator, args, kwargs):
    """Seeds the CPU from the GPU's (seed, offset) pair, so that torch's own seeding and saved states work."""
    generator = generator or torch.cuda.default_generators[0]
    host_state = torch.get_rng_state()
    torch.default_generator.manual_seed(hash((generator.initial_seed(), generator.get_offset())) % 2**32)
    generator.set_offset(generator.get_offset() + 4)
    try:
        return operator(*args, **kwargs)
    finally:
        torch.set_rng_state(host_state)


def as_tensors(operator, args):
    """`x % 3` arrives with a number in a tensor's place, which only a few operators take back from Python."""
    other = next((value for value in args if isinstance(value, torch.Tensor)), None)
    if other is None or torch._C._should_allow_numbers_as_tensors(operator.overloadpacket.__name__):
        return args
    return [
        torch.scalar_tensor(value, dtype=torch.result_type(other, value), device=CPU)
        if isinstance(value, (int, float, complex)) and str(argument.type) == "Tensor"
        else value
        for value, argument in zip(args, operator._schema.arguments)
    ]


def kernel_for(operator, name):
    outs = [argument.name for argument in operator._schema.arguments if argument.is_out]
    is_random = torch.Tag.nondeterministic_seeded in operator.tags

    def kernel(*args, **kwargs):
        call = Call(name)
        args = as_tensors(operator, each(call.to_host, args))
        if name in ("_softmax", "_log_softmax") and args[2]:
            # Only the GPU's kernel takes half and gives float32.
            args = (args[0].float(), args[1], False)
        kwargs = {key: each(call.to_resizable if key in outs else call.to_host, value) for key, value in kwargs.items()}
        # The CPU's autocast would take the aliases for host tensors.
        with torch._C._DisableAutocast():
            result = draw(call.generator, operator, args, kwargs) if is_random else operator(*args, **kwargs)
        for key in outs:
            each(call.write_back, kwargs[key])
        return each(call.to_gpu, result)

    return kernel


def recurrent(operator):
    """Runs the whole layer on the CPU, under autograd: the GPU's fused cells have no CPU kernel."""

    def run(*args):
        on_host = each(lambda value: value.cpu() if isinstance(value, torch.Tensor) else value, args)
        return each(torch.Tensor.cuda, operator(*on_host))

    return run


def operator_named(full_name):
    name, _, overload = full_name.partition(".")
    return getattr(getattr(aten, name), overload or "default")


def install():
    """The kernels stay for as long as the result is kept."""
    # On a real GPU, an alias would read device addresses from the host.
    if "libfakegpu" not in os.environ.get("LD_PRELOAD", ""):
        raise RuntimeError("gpu_kernels.py needs the fake GPU")
    library = torch.library.Library("aten", "IMPL")
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, full_name = qualified.partition("::")
        name = full_name.partition(".")[0]
        if namespace != "aten" or name in LAUNCH_NO_KERNEL:
            continue
        if full_name in COMPOSITES or torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CUDA"):
            operator = operator_named(full_name)
            if not operator.is_view:
                library.impl(full_name, kernel_for(operator, name), "CUDA")
    for operator in map(operator_named, RECURRENT):
        for key in ("CUDA", "AutogradCUDA"):
            library.impl(operator, recurrent(operator), key)
    # These back ends end in a kernel that the CPU lacks.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    return library


if __name__ == "__main__":
    with warnings.catch_warnings():
        # torch warns of every kernel that is replaced.
        warnings.simplefilter("ignore")
        kernels = install()
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
