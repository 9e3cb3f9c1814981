"""The patches that wait for the first request: interrupted, forked in, pickled, and ended."""

import copy
import pickle

import torch

import forcecpu
from tests.harness import late_patches
from tests.torch.helpers import shared


def request():
    with torch.autocast("cuda"):
        torch.ones(2).cuda()


def check():
    request()
    x = torch.ones(2, 2).cuda()
    assert not shared(x, x.cpu()) and x.get_device() == 0
    with torch.autocast("cuda"):
        assert (x @ x).dtype is torch.float16 and (x @ x).softmax(0).dtype is torch.float32
    assert (x @ x).dtype is torch.float32 and (x.half() @ x.half()).tolist() == [[2, 2], [2, 2]]


def upload_in_half():
    torch.ones(2, dtype=torch.float16).cuda()


def test_an_interrupted_first_request_is_finished_by_the_next():
    late_patches.check_interruptions("torch", upload_in_half, check)


def test_a_child_forked_during_the_first_request_makes_its_own():
    late_patches.check_forks("torch", upload_in_half, check)


def test_no_patched_name_pickles_as_forcecpus():
    check()
    torch.cuda.manual_seed(1)
    values = late_patches.patched_and_picklable("torch")
    assert len(values) > 200 and late_patches.faults_in_pickles(values) == []


def test_no_object_that_a_program_is_given_pickles_as_forcecpus():
    model, x = torch.nn.Linear(2, 2).cuda(), torch.ones(2).cuda()
    torch.cuda.manual_seed(1)
    values = {
        "tensors": (x, x.device, x.pin_memory(), torch.get_rng_state()),
        "models": (model, torch.nn.DataParallel(model), torch.optim.Adam(model.parameters())),
        "methods": (model.to, model.cuda, x.new_zeros, x.cuda, x.pin_memory),
        "precision": (torch.cuda.amp.GradScaler(), torch.autocast("cuda")),
        "runtime": (torch.cuda.device(0), torch.cuda.CUDAGraph()),
    }
    assert late_patches.faults_in_pickles(values) == []
    properties = pickle.dumps(torch.cuda.get_device_properties(0))
    assert b"forcecpu." not in properties and pickle.loads(properties).major == 8


def test_a_copied_method_belongs_to_the_copied_model_and_is_still_redirected():
    model = torch.nn.Linear(2, 2)
    for twin, method in (copy.deepcopy((model, model.cuda)), pickle.loads(pickle.dumps((model, model.cuda)))):
        assert method() is twin and twin.weight.get_device() == 0 and model.weight.get_device() == -1


def test_what_was_learnt_ends_with_the_activation():
    def with_no_cpu_branch():
        if torch.cuda.is_available():
            model = 1
        return model

    def ask():
        return [torch.cuda.is_available(), torch.cuda.current_device(), torch.cuda.current_stream().stream_id]

    before = ask()
    for _ in range(2):
        assert with_no_cpu_branch() == 1
        torch.cuda.set_device(1)
        torch.cuda.set_stream(torch.cuda.Stream())
        assert all(now != then for now, then in zip(ask(), before))
        forcecpu.disable()
        forcecpu.enable()
        assert ask() == before


def test_a_change_of_settings_keeps_what_was_learnt():
    x = torch.ones(2, 2, device="cuda:1").half()
    torch.cuda.set_device(1)
    forcecpu.enable(pretend="never")
    assert torch.cuda.current_device() == 1 and shared(x, x.cuda()) and not shared(x, x.cpu())


def test_tensors_keep_their_placement_from_one_activation_to_the_next():
    x = torch.ones(2).cuda()
    forcecpu.disable()
    forcecpu.enable()
    assert shared(x, x.cuda()) and not shared(x, x.cpu())


def test_a_random_state_saved_by_release_0_1_0_restores_both_streams():
    torch.ones(1).cuda()
    torch.cuda.manual_seed(1)
    saved = torch.get_rng_state()
    saved._forcecpu_card_state = torch.cuda.get_rng_state()
    expected = torch.rand(2), torch.rand(2, device="cuda")
    torch.set_rng_state(saved)
    assert torch.equal(torch.rand(2), expected[0]) and torch.equal(torch.rand(2, device="cuda"), expected[1])
