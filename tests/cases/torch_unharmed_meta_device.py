"""The meta device still allocates nothing, as a context, a keyword and a map_location."""

import io

import torch

with torch.device("meta"):
    net = torch.nn.Linear(2, 1, bias=False)
blob = io.BytesIO()
torch.save(torch.ones(2), blob)
blob.seek(0)
ghosts = [net.weight, torch.ones(2, device="meta"), torch.ones(2).to("meta"), torch.load(blob, map_location="meta")]
assert [t.data_ptr() for t in ghosts] == [0, 0, 0, 0]
net.load_state_dict({"weight": torch.tensor([[2.0, 3.0]])}, assign=True)
assert net(torch.ones(2)).item() == 5.0
