"""Writes random programs for a GPU, and compares what they do under forcecpu and on the fake GPU that computes.

usage: python -m tests.torch.process.generated [COUNT [FIRST_SEED]]

A program has four 2x2 tensors and a model. The writer knows where each is, so that no step mixes devices.
In a template, {x} and {y} are any tensors, {s} is one beside {x}, {n} one beside the model, and {v} the one to assign.
"""

import json
import random
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.harness.runner import Runner

DRIVER = Path(__file__).with_name("programs") / "run_generated.py"
STEPS = 12
NAMES = "abcd"


def table(**templates):
    """Pairs each template with the place of its result: the host, the GPU, or that of a tensor or of the model."""
    return [(text.strip(), place) for place, texts in templates.items() for text in texts.split("|")]


TRANSFERS = table(
    gpu="""{x}.cuda() | {x}.to("cuda") | {x}.to(0) | {x}.to(torch.device("cuda:0"), non_blocking=True)
        | {x}.type(torch.cuda.FloatTensor) | torch.as_tensor({x}, device="cuda") | {x}.to("cuda", copy=True)
        | torch.tensor({x}.tolist(), device="cuda") | torch.ones_like({x}, device="cuda")
        | {x}.cpu().pin_memory().cuda() | torch.cuda.FloatTensor({x}.tolist()) | torch.asarray({x}, device="cuda")
        | ({x} + 1).cuda() | {x}.new_ones(2, 2, device=0) | torch.tensor({x}, device="cuda")
        | torch.load(saved({x}), map_location="cuda") | torch.from_numpy({x}.numpy(force=True)).cuda()
        | torch.ops.aten._to_copy({x}, device="cuda")""",
    host="""{x}.cpu() | {x}.to("cpu") | {x}.type(torch.FloatTensor) | torch.as_tensor({x}, device="cpu")
        | ({x} * 2).cpu() | torch.from_numpy({x}.cpu().numpy()) | torch.from_numpy({x}.numpy(force=True))
        | torch.tensor({x}.tolist()) | {x}.new_ones(2, 2, device="cpu") | {x}.t().cpu()
        | torch.load(saved({x}), map_location="cpu") | torch.zeros_like({x}, device="cpu")
        | {x}.to("cpu", torch.float64).float() | torch.asarray({x}, device="cpu")""",
    y="""{x}.to({y}.device) | {x}.to({y}) | {x}.type_as({y}) | {x}.to({y}.device.type) | {x}.to(str({y}.device))
        | {x}.type({y}.type()) | {x}.to(device={y}.device, dtype={y}.dtype) | ({x} + 1).to(({y} + 1).device)
        | torch.empty_like({y}).copy_({x}) | {y}.new_tensor({x}.tolist()) | torch.as_tensor({x}, device={y}.device)
        | {x}.to(pickle.loads(pickle.dumps({y}.device))) | {x}.to(json.loads(json.dumps(str({y}.device))))
        | {x}.to(torch.device({y}.device.type, {y}.device.index)) | torch.load(saved({x}), map_location={y}.device)""",
    net="{x}.to(next(net.parameters()).device)",
)
VIEWS = table(
    x="""{x} | {x}.t() | {x}.view_as({y}) | {x}[:] | {x}.detach() | {x}.data | {x}.reshape(2, 2) | {x}.contiguous()
        | {x}.float() | {x}[None].unbind()[0] | torch.broadcast_tensors({x}, {y})[0] | nn.Parameter({x}).data
        | copy.copy({x}) | {x}.as_subclass(Tagged).as_subclass(torch.Tensor) | torch.as_tensor({x})
        | torch.asarray({x}) | {x}.new().set_({x}) | {x}.view(torch.int32).view(torch.float32)
        | torch.from_dlpack({x})"""
)
OPERATORS = table(
    x="""{x} + {s} | {x} @ {s} % 7 | 1 - {x} | {x}.clone() | {x}.double().float() | {x}.half().float()
        | {x}.sort(1).values | torch.cat([{x}[:1], {s}[1:]]) | torch.where({x} > 2, {x}, {s})
        | torch.tensor(2.0) * {x} | {x}[torch.tensor([1, 0])] | torch.einsum("ij,jk->ik", {x}, {s}) % 5
        | torch.add(input={x}, other={s}) | torch.ops.aten.neg({x}) | torch.zeros_like({x})
        | {x}.new_full((2, 2), 3.0) | torch.eye(2, device={x}.device) | {x}.new([[1, 2], [3, 4]])
        | copy.deepcopy({x}) | pickle.loads(pickle.dumps({x})) | torch.load(saved({x}))
        | torch.vmap(torch.neg)({x}) | torch._foreach_add([{x}, {s}], 1)[1] | functional.pad({x}[1:], (0, 0, 1, 0))
        | torch.stack(list({x})) | torch.mul({x}, 2, out={x}.new_empty(0)) | {x}[{x} == {x}].view(2, 2)
        | torch.tensor({x}) | ({x}.as_subclass(Tagged) + 1).as_subclass(torch.Tensor)
        | {x}.type(torch.int64).float() | torch.fft.fft({x}).real.contiguous() | torch.max({x}[None], 0)[0]
        | {x}.sum() * {x}.new_ones(2, 2) % 9 | torch.as_tensor({x}, dtype=torch.float64).float()
        | torch.meshgrid({x}[0], {s}[1], indexing="ij")[1].clone()
        | torch.tensor({x}.tolist()).to({x}.sum().device) | checkpoint(torch.neg, {x}, use_reentrant=False)""",
    net="net({n}) | net[0].weight.detach() | net.state_dict()['0.weight'] | copy.deepcopy(net)[0].weight.data",
)
GRADIENTS = [
    ("leaf = {x}.clone().requires_grad_()\n(leaf.to({y}.device) * {y}).sum().backward()\n{v} = leaf.grad", "x"),
    ("leaf = {x}.clone().requires_grad_()\n({v},) = torch.autograd.grad(leaf.to({y}.device), leaf, {y} + 1)", "x"),
    ("leaf = nn.Parameter({x} + 1).to({x}.device)\nleaf.square().sum().backward()\n{v} = leaf.grad", "x"),
    (
        "leaf = {x}.clone().requires_grad_()\nmoved = leaf.to({y}.device) * 2\nseen = []\n"
        "moved.register_hook(seen.append)\nmoved.cpu().square().sum().backward()\n{v} = seen[0]",
        "y",
    ),
    (
        "leaf = {x}.clone().requires_grad_()\nhalf = leaf.to({y}.device) / 2\nhalf.retain_grad()\n"
        "half.cpu().sum().backward()\n{v} = half.grad.clone()",
        "y",
    ),
    (
        "leaf = {x}.clone().requires_grad_()\n"
        "checkpoint(lambda z: z.to({y}.device) * {y}, leaf, use_reentrant=True).sum().backward()\n{v} = leaf.grad",
        "x",
    ),
    ("{v} = torch.autograd.functional.jacobian(lambda z: z.to({y}.device) * {y}[0], {x}[0])", "x"),
    ("{v} = torch.func.grad(lambda z: (z.to({y}.device) * {y}).sum())({x})", "x"),
    ("leaf = {x}.clone().requires_grad_()\nCounted.apply(leaf).cpu().sum().backward()\n{v} = leaf.grad", "x"),
    ("net.zero_grad()\nwith torch.enable_grad():\n    net({n}).sum().backward()\n{v} = net[0].weight.grad + 0", "net"),
    (
        "optimizer = torch.optim.SGD(net.parameters(), 0.25, momentum=0.5)\nnet[0].weight.grad = {n}.clone()\n"
        "optimizer.step()\n{v} = optimizer.state[net[0].weight]['momentum_buffer']",
        "net",
    ),
]
UPDATES = [
    *("{x}.add_(1)", "{x} *= 2", "{x}[0] = 5", "{x}.data -= 1", "{x}.copy_({y} + 1)", "{x}[1] = {y}[0] + 1"),
    *("{x}.cpu().add_(1)", "{x}.cuda().add_(1)", "{x}.to({y}.device).neg_()", "{x}.cpu().numpy()[0, 0] = 9"),
    *("torch.add({s} + 0, 1, out={x})", "{x}.t()[0].zero_()", "net[0].weight.data.copy_({x} % 3)"),
    "try:\n    array = {x}.numpy()\nexcept TypeError:\n    array = {x}.cpu().numpy()\narray += 1",
]
MODEL_MOVES = table(
    gpu="""net.cuda() | net = net.to("cuda:0") | net = nn.DataParallel(net, [0]).module
        | net = copy.deepcopy(net).cuda()""",
    host='net.cpu() | net.to(torch.device("cpu"))',
    x="""net.to({x}.device) | net.to({x}) | net[0].weight.data = {x}.clone()
        | net[0].weight = nn.Parameter({x} % 3) | net.load_state_dict({{'0.weight': {x} % 3}}, assign=True)""",
    net="""net.double().float() | net = pickle.loads(pickle.dumps(net)) | net = copy.deepcopy(net)
        | net.load_state_dict(torch.load(saved(net.state_dict())))""",
)
QUESTIONS = """{x}.is_cuda | not {x}.is_cpu | {x}.device.type == "cuda" | {x}.device.type != "cpu"
    | {x}.get_device() >= 0 | "cuda" in str({x}.device) | {x}.device != torch.device("cpu")
    | {x}.device == torch.device("cuda:0") | isinstance({x}, torch.cuda.FloatTensor)
    | {x}.type() == "torch.cuda.FloatTensor" | {x}.device.index is not None | ({x} + 1).is_cuda | lives_on_gpu({x})
    | str({x}.device).startswith("cuda")""".split("|")
# {q} asks whether {x} is on the GPU. Two complete implementations have to agree, because either may run.
BRANCHES = [
    ("if {q}:\n    {y}.add_(2)", None),
    ("if not ({q}):\n    {y}.add_(3)", None),
    ("flag = {q}\nif flag:\n    {y}.add_(4)", None),
    ("{y}.add_(1 if {q} else 2)", None),
    ("if {q}:\n    step = 1\nelse:\n    step = 2\n{y}.add_(step)", None),
    ("{y}.add_({{True: 1, False: 2}}[{q}])", None),
    ("{y}.add_(len([z for z in (a, b, c, d) if z.is_cuda]))", None),
    ("{y}.add_(len({{z.device for z in (a, b, c, d)}}))", None),
    ("if {x}.device != {y}.device:\n    {y}.add_(1)", None),
    ("out = torch.zeros(2, 2)\nif {q}:\n    out = {x} * 2\nelif not ({q}):\n    out = {x} + {x}\n{v} = out", "x"),
    ("if {q}:\n    {v} = {x} * 2\nelse:\n    {v} = {x} + {x}", "x"),
    ("{v} = {y}.cuda() if {q} else {y}.cpu()", "x"),
    ("if {q}:\n    {v} = {x}.cpu()\nelse:\n    {v} = {x}", "host"),
    ("{x} = {x}.cuda()\nif {q}:\n    {y}.add_(1)\nelse:\n    raise NotImplementedError", "upload"),
    ("{x} = {x}.cuda()\nassert {q}", "upload"),
    ("with torch.device({x}.device):\n    {v} = torch.ones(2, 2)", "x"),
    ("with torch.cuda.stream(torch.cuda.Stream()):\n    {v} = {x}.cuda() + 1", "gpu"),
    ("with torch.autocast('cpu'):\n    show(({x} @ {s}).dtype)", None),
    ("with torch.autocast('cuda'):\n    show(({x} @ {s}).dtype)", None),
]
# One program keeps to one distribution, because a GPU and the CPU use up their streams at different rates.
DISTRIBUTIONS = [
    ["torch.rand(64, device={x}.device)", "torch.rand_like({x}.repeat(16, 1))", "{x}.new_empty(64).uniform_()"],
    ["torch.randn(64, device={x}.device)", "{x}.new_empty(64).normal_()", "nn.init.normal_({x}.new_empty(64))"],
    ["functional.dropout({x}.new_ones(64))", "nn.Dropout()(torch.ones(64).to({x}.device))"],
    ["torch.randperm(64, device={x}.device)", "torch.randperm(64, device={x}.device, generator=generator_on({x}))"],
    ["torch.randint(9, (64,), device={x}.device)", "torch.randint_like({x}.new_ones(64).long(), 9)"],
    ["torch.multinomial({x}.new_ones(9), 64, True)", "torch.distributions.Categorical({x}.new_ones(9)).sample([64])"],
]
SEEDING = [
    *("torch.manual_seed(1)", "torch.manual_seed(2)", "torch.cuda.manual_seed(1)", "torch.cuda.manual_seed_all(2)"),
    "torch.default_generator.manual_seed(1)",
    "saved_state = torch.get_rng_state()\n{draw}\ntorch.set_rng_state(saved_state)",
    "saved_state = torch.cuda.get_rng_state()\n{draw}\ntorch.cuda.set_rng_state(saved_state)",
    "with torch.random.fork_rng(devices=[0]):\n    {draw}",
    "with torch.random.fork_rng(devices=[]):\n    {draw}",
]
# Where an expression is computed. The pool's thread is older than the program's first request.
CONTEXTS = [*["{}"] * 6, "in_thread(lambda: {})", "pool.submit(lambda: {}).result()"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.places = dict.fromkeys((*NAMES, "net"), "host")
        self.draws = self.random.choice(DISTRIBUTIONS)

    def program(self):
        lines = ["a, b, c, d, net = start()", self.step(("{v} = {x}.cuda()", "gpu"))]
        kinds = [self.expression] * 5 + [self.branch, self.update] * 2 + [self.gradient, self.move, self.draw]
        while len(lines) <= STEPS:
            lines += filter(None, [self.step(self.random.choice(kinds)())])
        body = "".join(f"{line}\nobserve(a, b, c, d, net)\n" for line in lines)
        return self.random.choice([body, f"def main():\n{textwrap.indent(body, '    ')}\n\nmain()\n"])

    def expression(self):
        text, place = self.random.choice(self.random.choice([TRANSFERS, TRANSFERS, VIEWS, OPERATORS, OPERATORS]))
        return "{v} = " + self.random.choice(CONTEXTS).format(f"{text}.detach()" if "net(" in text else text), place

    def branch(self):
        text, place = self.random.choice(BRANCHES)
        return text.replace("{q}", self.random.choice(QUESTIONS).strip()), place

    def update(self):
        return self.random.choice(UPDATES), None

    def gradient(self):
        return self.random.choice(GRADIENTS)

    def move(self):
        return self.random.choice(MODEL_MOVES)

    def draw(self):
        def one():
            return f"show_draw({self.random.choice(CONTEXTS).format(self.random.choice(self.draws))})"

        seeding = [text.replace("{draw}", one()) for text in self.random.choices(SEEDING, k=2)]
        return "\n".join([seeding[0], one(), one().replace("{x}", "{y}"), seeding[1], one()]), None

    def step(self, template):
        """The template filled in, or None if it needs a tensor beside the model and there is none."""
        text, place = template
        names = {key: self.random.choice(NAMES) for key in "xyv"}
        names.update(s=self.beside(names["x"]), n=self.beside("net"))
        if "{n}" in text and names["n"] is None:
            return None
        if place == "upload":
            self.places[names["x"]] = "gpu"
        elif place is not None:
            self.places[names["v"] if "{v}" in text else "net"] = self.places.get(names.get(place, place), place)
        return text.format(**names)

    def beside(self, name):
        return self.random.choice([other for other in NAMES if self.places[other] == self.places[name]] or [None])


def disagreements(run, seeds):
    """Describes the first step that differs, for each program that has one."""
    paths = [run.write(f"generated_{seed}.py", Writer(seed).program()) for seed in seeds]
    reference, ours = run.computing(DRIVER, *paths).ok(), run(DRIVER, *paths, venv="torch-gpu", gpu=True).ok()
    assert reference.gpu_uses and not ours.gpu_contacts
    traces = [list(map(json.loads, outcome.stdout.splitlines())) for outcome in (reference, ours)]
    assert [len(trace) for trace in traces] == [len(paths)] * 2
    found = []
    for path, expected, actual in zip(paths, *traces):
        for count, (theirs, mine) in enumerate(zip(expected, actual)):
            # A program that fails on the GPU too is the writer's mistake, and proves nothing.
            if theirs != mine or (count == len(expected) - 1 and theirs != "end"):
                done = sum(isinstance(each, dict) for each in expected[:count])
                step = path.read_text().split("observe(a, b, c, d, net)\n")[done].rstrip()
                found.append(f"{path.name}, step {done}:\n{step}\n{contrast(theirs, mine)}\n")
                break
    return found


def contrast(theirs, mine):
    if isinstance(theirs, dict) and isinstance(mine, dict):
        names = [name for name in theirs if theirs[name] != mine[name]]
        theirs, mine = ({name: facts[name] for name in names} for facts in (theirs, mine))
    return f"GPU:      {theirs}\nforcecpu: {mine}"


def main(count=500, first_seed=0):
    folder = Path(tempfile.mkdtemp())
    found = disagreements(Runner(folder), range(first_seed, first_seed + count))
    print(*found, f"{count - len(found)} of {count} programs in {folder} agree", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
