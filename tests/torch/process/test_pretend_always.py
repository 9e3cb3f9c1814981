"""With `--pretend always`, code that is written only for a GPU works."""

import pytest

ALWAYS = {"FORCECPU_PRETEND": "always", "HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1}


@pytest.mark.framework
def test_torchs_own_helpers_make_and_run_tests_for_the_gpu(run):
    program = """
        import torch
        from torch.testing._internal import common_device_type, common_utils

        class Test(common_utils.TestCase):
            def test_sum(self, device):
                x = torch.testing.make_tensor(3, device=device, dtype=torch.half)
                self.assertEqual(x + x, 2 * x.cpu())
                print(device, x.device, x.is_cuda)

        common_device_type.instantiate_device_type_tests(Test, globals())
        common_utils.run_tests()
    """
    assert run(program, venv="cpu", env=ALWAYS).ok().stdout.splitlines() == ["cpu cpu False", "cuda:0 cuda:0 True"]


@pytest.mark.library
def test_accelerate_trains_in_fp16(run):
    program = """
        import accelerate, torch
        accelerator = accelerate.Accelerator(mixed_precision="fp16")
        net = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
        torch.nn.init.ones_(net[0].weight)
        net[0].register_forward_hook(lambda module, given, result: print(result.dtype))
        net, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), lr=1))
        accelerator.backward(net(torch.ones(1, device=accelerator.device)).sum() / 4)
        optimizer.step()
        print(accelerator.device, accelerator.scaler.get_scale(), net[0].weight.item())
    """
    assert run(program, venv="libraries-torch", env=ALWAYS).ok().stdout == "torch.float16\ncuda 65536.0 0.75\n"
