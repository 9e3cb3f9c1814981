"""TorchScript compiles, saves and reloads code that calls factories, torch.device and .to()."""

import io

import torch


class Pad(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tail = torch.zeros(1, device=torch.device("cpu"))
        return torch.cat([x.to(torch.float32), tail]).to(x.device).cpu() + torch.arange(3)


blob = io.BytesIO()
torch.jit.save(torch.jit.script(Pad()), blob)
assert torch.jit.load(io.BytesIO(blob.getvalue()))(torch.tensor([4, 5])).tolist() == [4.0, 6.0, 2.0]
