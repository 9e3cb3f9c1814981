"""One-GPU DataParallel takes keywords, returns non-tensors and is asked for its device_ids."""

import torch


class Head(torch.nn.Module):
    def forward(self, x, gain=1):
        return {"scores": x * gain, "label": "cat", "count": len(x), "extra": None}


net = torch.nn.DataParallel(Head(), device_ids=[0])
out = net(torch.tensor([1.0, 2.0]).to(f"cuda:{net.device_ids[0]}"), gain=3)
assert out.pop("scores").tolist() == [3.0, 6.0]
assert out == {"label": "cat", "count": 2, "extra": None}
