"""The program that log.jsonl is about. No test runs it.

forcecpu 0.1.0 (commit d717d9a) wrote that log in four runs, with torch 2.13.0 and Paddle 3.3.1: `with_torch` under
rules for Detector and Pipeline, `with_paddle`, and `one_upload` in strict mode and then in audit mode. Afterwards the
folder's name was replaced by /app, and nothing else was changed.
"""

import sys


class Detector:
    def __init__(self, use_gpu=True):
        import torch

        self.model = torch.nn.Linear(512, 512, bias=False).cuda()


class Pipeline:
    def __init__(self, device):
        self.detector = Detector()


def with_torch():
    import flash_attn
    import torch

    assert torch.cuda.is_available()
    torch.cuda.set_device(0)
    Pipeline("cuda:0")
    for batch in torch.utils.data.DataLoader(torch.ones(192, 512), batch_size=64, pin_memory=True):
        batch.to("cuda")
    query = torch.ones(1, 4, 2, 8, device="cuda:0")
    flash_attn.flash_attn_func(query, query, query)


def with_paddle():
    import paddle

    paddle.is_compiled_with_cuda()
    paddle.set_device("gpu")
    paddle.nn.Linear(1024, 512, bias_attr=False)


def one_upload():
    import torch

    torch.cuda.device_count()
    torch.ones(1024).cuda()


globals()[sys.argv[1]]()
