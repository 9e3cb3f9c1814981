"""torch.jit.load of an archive whose weights were saved on a GPU (forged tags)."""

import io
import zipfile

import torch

net = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.constant_(net.weight, 3.0)
plain, forged = io.BytesIO(), io.BytesIO()
torch.jit.save(torch.jit.script(net), plain)
with zipfile.ZipFile(plain) as src, zipfile.ZipFile(forged, "w") as dst:
    for name in src.namelist():
        dst.writestr(name, src.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0"))
loaded = torch.jit.load(io.BytesIO(forged.getvalue()))
assert loaded(torch.tensor([1.0, 2.0]).cuda()).item() == 9.0
