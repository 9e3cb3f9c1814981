"""The host and each GPU have a random stream of their own."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.torch.helpers import since

DRAWS = {
    "a factory": lambda x: torch.rand(x.shape, device=x.device),
    "like": torch.randn_like,
    "integers": lambda x: torch.randint_like(x, 1000),
    "in place": lambda x: x.clone().uniform_(),
    "an initialiser": lambda x: nn.init.kaiming_normal_(x.clone()),
    "truncated": lambda x: nn.init.trunc_normal_(x.clone()),
    "bernoulli": torch.bernoulli,
    "multinomial": lambda x: torch.multinomial(x, 4),
    "poisson": torch.poisson,
    "normal": lambda x: torch.normal(x, x),
    "a permutation": lambda x: torch.randperm(64, device=x.device),
    "dropout": functional.dropout,
    "channel dropout": lambda x: functional.dropout2d(x[:, :, None, None]),
    "alpha dropout": lambda x: functional.alpha_dropout(x, 0.5, True),
    "native dropout": lambda x: torch.native_dropout(x, 0.5, True)[0],
    "in a Sequential": nn.Sequential(nn.Dropout(), nn.ReLU()),
    "rrelu": lambda x: functional.rrelu(-x, training=True),
    "gumbel": functional.gumbel_softmax,
    "a recurrent layer": lambda x: _fixed(nn.GRU, x, 8, 8, 2, dropout=0.5)(x)[0],
    "attention": lambda x: _fixed(nn.MultiheadAttention, x, 8, 2, dropout=0.5)(x.cumsum(0), x, x.cumsum(0))[0],
    "pooling": lambda x: functional.fractional_max_pool2d(x.cumsum(0).repeat(16, 1, 1), 2, output_size=5),
    "gamma": lambda x: torch.distributions.Gamma(x, x).sample(),
    "dirichlet": lambda x: torch.distributions.Dirichlet(x).sample(),
    "binomial": lambda x: torch.distributions.Binomial(9, x).sample(),
    "half": lambda x: torch.rand_like(x.half()),
    "TorchScript": lambda x: torch.jit.CompilationUnit("def f(x):\n  return torch.rand_like(x)\n").f(x),
}


def _fixed(kind, x, *args, **kwargs):
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(1)
        return kind(*args, **kwargs).to(x.device)


def draw(device):
    return torch.rand(8, device=device).tolist()


def states():
    return [torch.get_rng_state().tolist(), *(torch.cuda.get_rng_state(index).tolist() for index in (0, 1))]


def test_every_draw_uses_the_stream_of_its_tensor_and_no_other():
    for stream, device in enumerate(("cpu", 0, 1)):
        x = torch.full((8, 8), 0.5, device=device)
        for name, function in DRAWS.items():
            torch.manual_seed(3)
            before, first = states(), function(x)
            assert [old != new for old, new in zip(before, states())] == [stream == n for n in range(3)], name
            torch.manual_seed(3)
            assert torch.equal(function(x), first), name


def test_the_hosts_numbers_are_those_of_a_program_without_a_gpu():
    torch.manual_seed(0)
    expected = [draw("cpu"), draw("cpu")]
    torch.manual_seed(0)
    assert [draw("cpu"), draw("cuda") and draw("cpu")] == expected


def test_a_seed_from_before_the_first_request_counts():
    torch.manual_seed(4)
    first = draw("cuda")
    torch.manual_seed(4)
    assert draw("cuda") == first != draw("cpu") and torch.cuda.initial_seed() == 4


def test_one_gpu_or_all_can_be_seeded():
    torch.cuda.manual_seed_all(1)
    host, first = torch.get_rng_state(), draw(0)
    assert draw(1) == first
    with torch.cuda.device(1):
        torch.cuda.manual_seed(1)
    assert draw(1) == first != draw(0) and torch.equal(host, torch.get_rng_state())
    assert torch.rand(8, device=0, generator=torch.Generator("cuda").manual_seed(1)).tolist() == first


def test_states_are_saved_and_restored_apart():
    draw(1)
    host, gpus = torch.get_rng_state(), pickle.loads(pickle.dumps(torch.cuda.get_rng_state_all()))
    expected = draw("cpu"), draw(0), draw(1)
    torch.set_rng_state(host)
    assert draw("cpu") == expected[0] and draw(0) != expected[1]
    torch.cuda.set_rng_state_all(gpus)
    assert (draw(0), draw(1)) == expected[1:]
    torch.cuda.default_generators[1].set_state(gpus[1])
    assert draw(1) == expected[2]


@pytest.mark.parametrize(("options", "restored"), [({}, True), ({"devices": [0]}, True), ({"devices": []}, False)])
def test_fork_rng_restores_the_gpus_that_it_was_given(options, restored):
    draw("cuda")
    with torch.random.fork_rng(**options):
        inside = draw("cpu"), draw("cuda")
    assert draw("cpu") == inside[0] and (draw("cuda") == inside[1]) == restored


@since(2, 4)
def test_a_copied_generator_goes_on_from_the_same_state():
    generator = torch.Generator("cuda").manual_seed(7)
    copies = [generator, copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    assert len({tuple(torch.rand(4, device="cuda", generator=each).tolist()) for each in copies}) == 1
    assert len({tuple(torch.rand(4, device="cuda", generator=each.manual_seed(1)).tolist()) for each in copies}) == 1


def test_draws_on_the_gpu_in_another_thread_leave_the_hosts_stream_alone():
    x = torch.ones(64, device="cuda")
    torch.manual_seed(0)
    expected = [draw("cpu") for _ in range(300)]
    torch.manual_seed(0)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(lambda: [functional.dropout(x) for _ in range(300)])
        assert [draw("cpu") for _ in range(300)] == expected
