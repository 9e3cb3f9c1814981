"""An archive traced on a GPU has the device baked into its code (forged), whatever map_location says."""

import io
import zipfile

import torch

traced = torch.jit.trace(lambda x: x + torch.arange(2, device=x.device), torch.ones(2))
plain, forged = io.BytesIO(), io.BytesIO()
torch.jit.save(traced, plain)
with zipfile.ZipFile(plain) as src, zipfile.ZipFile(forged, "w") as dst:
    for name in src.namelist():
        if not name.endswith(".debug_pkl"):
            dst.writestr(name, src.read(name).replace(b'device("cpu")', b'device("cuda:0")'))
loaded = torch.jit.load(io.BytesIO(forged.getvalue()), map_location="cuda")
assert loaded(torch.tensor([5.0, 5.0]).cuda()).tolist() == [5.0, 6.0]
