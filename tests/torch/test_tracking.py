"""Every tensor's placement is known: through operators, gradients, threads, compilers and files."""

import copy
import io
import pickle
import queue
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import forcecpu
from forcecpu.frameworks.torch.core import tracking
from tests.torch.helpers import logged, on_gpu, shared, since

HOST = -1


def places(*tensors):
    return [tensor.get_device() for tensor in tensors]


OPERATORS = {
    "arithmetic": lambda x: 1 / (2 * x + 1),
    "a host scalar first": lambda x: torch.tensor(2.0) * x,
    "keywords": lambda x: torch.add(input=x, other=1),
    "a list": lambda x: torch.cat([x, x]),
    "a named tuple": lambda x: x.max(0).indices,
    "a list of results": lambda x: torch._foreach_add([x], 1)[0],
    "a copy by reshape": lambda x: x.t().reshape(-1),
    "a copy by contiguous": lambda x: x.t().contiguous(),
    "a host index": lambda x: x[torch.tensor([0])],
    "an index after a slice": lambda x: x[:, [0]],
    "a mask": lambda x: x[x > 0],
    "written in Python": lambda x: functional.normalize(x),
    "einsum": lambda x: torch.einsum("ij,jk", x, x),
    "torch.ops": lambda x: torch.ops.aten.mul.Tensor(x, x),
    "linalg": lambda x: torch.linalg.svd(x).U,
    "fft": lambda x: torch.fft.fft(x).real,
    "a cast": lambda x: x.long(),
    "like": lambda x: torch.zeros_like(x),
    "new": lambda x: x.new_ones(3),
    "legacy new": lambda x: x.new(3),
    "its device": lambda x: torch.arange(3, device=x.device),
    "a copy by tensor": lambda x: torch.as_tensor(x, dtype=torch.float64),
    "emptied": lambda x: x.clone().set_(),
    "out": lambda x: torch.add(x, 1, out=x.new_empty(0)),
    "sparse": lambda x: (x.to_sparse() * 2).to_dense(),
    "sparse indices": lambda x: x.to_sparse().coalesce().indices(),
    "compressed": lambda x: x.to_sparse_csr().values(),
    "a distribution": lambda x: torch.distributions.Normal(x, 1).sample(),
    "a parameter": lambda x: nn.Parameter(x * 2),
    "a deep copy": copy.deepcopy,
    "a shallow copy": copy.copy,
    "a pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "dlpack": lambda x: torch.from_dlpack(x),
    "iteration": lambda x: next(iter(x * 2)),
}


def test_a_result_is_where_its_arguments_are():
    for index in (0, 1, HOST):
        x = torch.ones(2, 2, device="cpu" if index == HOST else index)
        found = {name: operator(x).get_device() for name, operator in OPERATORS.items()}
        assert found == dict.fromkeys(OPERATORS, index)


def test_what_stays_on_the_host_beside_a_gpu_tensor():
    x, host = torch.ones(3, 2, 1).cuda(), torch.zeros(3, 2, 1)
    packed = nn.utils.rnn.pack_padded_sequence(x, torch.tensor([3, 2]))
    padded, lengths = nn.utils.rnn.pad_packed_sequence(packed)
    assert places(packed.data, packed.batch_sizes, padded, lengths) == [0, HOST, 0, HOST]
    assert places(host.copy_(x), host.view_as(x), host.expand_as(x), host.reshape_as(x)) == [HOST] * 4
    assert places(torch.zeros_like(x, device="cpu"), x.new_ones(1, device="cpu"), torch.tensor([x[0, 0]])) == [HOST] * 3
    assert places(host.transpose(0, 1).reshape_as(x), host.repeat(x.sum().long(), 1, 1)) == [HOST] * 2


def test_tensors_older_than_the_first_request_are_on_the_host():
    old = torch.ones(2) * 2
    moved = old.to(on_gpu().device)
    assert places(old, old + 1, moved) == [HOST, HOST, 0] and not shared(old, moved)


def test_a_subclass_keeps_its_class_and_its_placement():
    class Image(torch.Tensor):
        pass

    image = torch.ones(2).as_subclass(Image)
    results = [image.cuda(), image.cuda() * 2, (image.cuda() * 2).cpu(), image * 2]
    assert places(*results) == [0, 0, HOST, HOST] and {type(each) for each in results} == {Image}


def test_a_mode_of_the_programs_sees_its_calls_and_tracking_goes_on():
    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **kwargs or {})

    seen = []
    with Recorder():
        y = torch.ones(2).cuda().neg()
    assert places(y, y + 1) == [0, 0] and "neg" in seen and "add" not in seen


@since(2, 0)
def test_torchs_warnings_name_the_programs_lines_once_each():
    x = on_gpu()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            torch.add(x, 1, out=x.new_empty(3))
            torch.add(x, 1, out=x.new_empty(3))
    assert [each.filename for each in caught] == [__file__] * 2 and caught[1].lineno == caught[0].lineno + 1


def test_handlers_are_given_torchs_own_functions_for_symbols():
    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function

    def handed():
        x, spy = torch.ones(2), torch.ones(2).as_subclass(Spy)
        return [getattr(x, f"__{name}__")(spy) for name in tracking._SYMBOLS]

    before = handed()
    on_gpu()
    assert all(old is new for old, new in zip(before, handed()))


def test_an_error_in_an_operator_does_not_end_tracking():
    x = on_gpu()
    with pytest.raises(RuntimeError):
        x @ torch.ones(3, 3).cuda()
    assert places(x + 1, torch.ones(1) + 1) == [0, HOST]


@pytest.mark.parametrize("age", ["older", "younger"])
def test_placement_is_tracked_in_other_threads(age):
    inbox, outbox = queue.Queue(), queue.Queue()
    worker = threading.Thread(target=lambda: outbox.put([inbox.get() * 2, torch.ones(1) * 2]))
    if age == "older":
        worker.start()
    inbox.put(on_gpu(1))
    if age == "younger":
        worker.start()
    worker.join()
    assert places(*outbox.get()) == [1, HOST]


def test_the_first_request_may_come_from_another_thread():
    with ThreadPoolExecutor(1) as pool:
        x = pool.submit(on_gpu).result()
    assert places(x + 1) == [0]


def test_gradients_are_where_their_tensors_are():
    host, seen = torch.ones(2, requires_grad=True), {}
    weight = on_gpu().requires_grad_()
    uploaded = host.cuda()
    hidden = uploaded * weight
    hidden.retain_grad()
    for name, tensor in {"host": host, "uploaded": uploaded, "weight": weight}.items():
        tensor.register_hook(lambda gradient, name=name: seen.update({name: (gradient * 2).get_device()}))
    loss = hidden.sum()
    assert places(*torch.autograd.grad(loss, [host, weight, hidden], retain_graph=True)) == [HOST, 0, 0]
    loss.backward()
    assert places(host.grad, weight.grad, hidden.grad) == [HOST, 0, 0]
    assert seen == {"host": HOST, "uploaded": 0, "weight": 0}


def test_a_custom_function_and_module_hooks_get_placed_gradients():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(context, gradient):
            seen.extend(places(gradient, *context.saved_tensors, torch.ones(1) * 2))
            return gradient * 2

    seen, layer = [], nn.Linear(2, 2).cuda()
    layer.register_full_backward_hook(lambda _, inputs, outputs: seen.extend(places(*inputs, *outputs)))
    result = Double.apply(layer(on_gpu().requires_grad_()))
    result.sum().backward()
    assert places(result) == [0] and seen == [0, 0, HOST, 0, 0]


def test_a_custom_function_that_was_bound_before_the_first_request():
    class Spy(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, gradient: seen.extend(places(gradient)) or gradient)

    seen, spy = [], Spy.apply
    for x in (on_gpu(), torch.ones(2)):
        (spy(x.requires_grad_()) * 2).sum().backward()
    assert seen == [0, HOST]


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimisers_state_is_on_the_gpu(foreach):
    net = nn.Linear(2, 2).cuda()
    optimiser = torch.optim.Adam(net.parameters(), foreach=foreach)
    net(on_gpu()).sum().backward()
    optimiser.step()
    again = torch.optim.Adam(net.parameters())
    again.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    for state in (optimiser.state[net.weight], again.state[net.weight]):
        assert places(state["exp_avg"], state["exp_avg_sq"], state["step"]) == [0, 0, HOST]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_gpus_dropout(reentrant):
    x = torch.ones(256, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: functional.dropout(x) * x, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y) and 0 < y.count_nonzero() < 256


@since(2, 0)
def test_function_transforms_keep_placement():
    x = torch.ones(3, 2).cuda()
    scale = torch.func.vmap(lambda row: row * torch.ones(2, device=row.device))
    assert places(scale(x), torch.func.grad(lambda x: x.sum())(x), torch.func.jacrev(torch.sin)(x)) == [0, 0, 0]
    assert places(scale(x.cpu())) == [HOST]


def test_a_sequential_model_and_its_hooks():
    net, seen = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Sequential(nn.Linear(2, 2))), []
    assert places(net(torch.ones(2)), net.cuda(1)(on_gpu(1))) == [HOST, 1]
    net[1].register_forward_hook(lambda *call: seen.extend(places(call[2], torch.ones(1) * 2)))
    net(on_gpu(1))
    assert seen == [1, HOST]


def test_torchscript_passes_placement_on():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = nn.Parameter(torch.ones(3, 2))

        def forward(self, count: int):
            return {"rows": self.rows[:count] * 2}

    traced = torch.jit.trace(lambda x: x * 2, torch.ones(2))
    assert places(traced(on_gpu()), traced(torch.ones(2))) == [0, HOST]
    on_host, uploaded = torch.jit.script(Table()), torch.jit.script(Table()).cuda()
    assert places(on_host(2)["rows"], uploaded(2)["rows"]) == [HOST, 0]


@since(2, 0)
def test_compiled_code_passes_placement_on():
    net = nn.Linear(2, 2).cuda()

    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(x, host):
        y = net(x.cuda())
        return y, y.cpu(), host * 2, torch.zeros(2, device=y.device)

    for _ in range(2):
        assert places(*step(torch.ones(2), torch.ones(2))) == [0, HOST, HOST, 0]
    assert places(torch.compile(net, backend="eager")(on_gpu()) + 1) == [0]


@since(2, 4)
@pytest.mark.parametrize("order", [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_compiled_transfer_copies_as_an_eager_one_does(order):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def update(weight, x):
        snapshot = weight.cpu()
        weight += 1
        x.to("cuda").add_(1)
        return snapshot

    for device in order:
        x = torch.ones(2, device=device)
        snapshot = update(on_gpu(), x)
        assert snapshot.tolist() == [1, 1] and places(snapshot) == [HOST]
        assert x.tolist() == ([1, 1] if device == "cpu" else [2, 2])


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
def test_a_checkpoint_keeps_each_tensors_gpu(is_zip):
    file = io.BytesIO()
    torch.save([on_gpu(1) * 2, torch.ones(2), on_gpu()], file, _use_new_zipfile_serialization=is_zip)

    def load(location=None):
        return places(*torch.load(io.BytesIO(file.getvalue()), map_location=location))

    assert load() == [1, HOST, 0] and load("cpu") == [HOST] * 3 and load("cuda:1") == [1] * 3
    assert load({"cuda:1": "cuda:0"}) == [0, HOST, 0] and load(lambda storage, _: storage) == [HOST] * 3


def test_legacy_checkpoints_in_a_row_keep_their_gpus_and_open_without_forcecpu():
    base = torch.arange(4.0).cuda(1)
    saved = [[torch.ones(1), base, base[2:], on_gpu()[:0], torch.ones(1)], [torch.zeros(1)], [on_gpu()]]
    with open("row.pt", "wb") as file:
        for tensors in saved:
            torch.save(tensors, file, _use_new_zipfile_serialization=False)

    def load():
        with open("row.pt", "rb") as file:
            loaded = [tensor for _ in saved for tensor in torch.load(file)]
            assert file.read() == b""
        assert [x.tolist() for x in loaded] == [x.tolist() for tensors in saved for x in tensors]
        return places(*loaded)

    assert load() == [HOST, 1, 1, 0, HOST, HOST, 0]
    forcecpu.disable()
    assert load() == [HOST] * 7


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("storage_of", [torch.Tensor.untyped_storage, torch.Tensor.storage], ids=["untyped", "typed"])
def test_a_storage_says_where_it_is(storage_of):
    storages = [storage_of(on_gpu(1)), storage_of(torch.ones(2))]
    assert [storage for storage in storages if storage.is_cuda] == storages[:1]
    assert places(*(torch.ones(1, device=storage.device) for storage in storages)) == [1, HOST]


def test_shortcuts_leave_the_programs_own_mode_its_calls():
    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **(kwargs or {}))

    seen, x, net = [], on_gpu(), nn.Sequential(nn.Tanh())

    def compute():
        with Spy():
            return x * x, functional.dropout(x), net(x)

    assert places(*compute()) == [0, 0, 0]
    # With tracking's mode off the stack, the program's is the only one on it.
    tracking.untracked(compute)
    assert [name for name in seen if name in ("mul", "dropout", "tanh")] == ["mul", "dropout", "tanh"] * 2


def test_a_tensor_sent_to_another_process_stays_on_its_gpu_and_is_shared():
    def work():
        received, host = inbox.get()
        received.cuda(1).add_(1)
        host.cuda().add_(1)

    context = torch.multiprocessing.get_context("fork")
    inbox, sent = context.SimpleQueue(), (on_gpu(1), torch.ones(2))
    worker = context.Process(target=work)
    worker.start()
    inbox.put(sent)
    worker.join()
    assert [each.tolist() for each in sent] == [[2, 2], [1, 1]]


def test_every_creation_and_transfer_is_logged_and_no_result_is():
    x, host, net = on_gpu(), torch.ones(3), nn.Linear(2, 1).cuda()
    before = len(logged())
    net(x * 2).to(x.device).cuda()
    torch.zeros(4, device=x.device), host.to(x.device), host.to(x), host.type_as(x)
    torch.ones_like(x), x.new_zeros(5), x.new_tensor([1.0])
    assert logged()[before:] == [
        ("torch.zeros", 16),
        *[("torch.Tensor.to", 12)] * 2,
        ("torch.Tensor.type_as", 12),
        ("torch.ones_like", 8),
        ("torch.Tensor.new_zeros", 20),
        ("torch.Tensor.new_tensor", 4),
    ]
    before = len(logged())
    copy.deepcopy(net)
    assert sum(size for _, size in logged()[before:]) == 12


@since(2, 2)
def test_memory_statistics_include_activations():
    x = torch.ones(1024, device="cuda")
    start = torch.cuda.memory_allocated()
    y = (x * 2).sin()
    assert torch.cuda.memory_allocated() - start == 4096 and torch.cuda.max_memory_allocated() - start == 8192
    del y
    assert torch.cuda.memory_allocated() == start and torch.cuda.memory_allocated(1) == 0
