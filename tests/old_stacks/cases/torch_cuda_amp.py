"""torch.cuda.amp casts the GPU's tensors and not the host's, and its scaler skips a step that overflows."""

import torch

net = torch.nn.Linear(1, 1, bias=False).cuda()
torch.nn.init.ones_(net.weight)
host = torch.tensor([[2049.0]])
with torch.cuda.amp.autocast():
    kept, narrowed = host @ torch.ones(1, 1), net(host.cuda())
    assert narrowed.softmax(0).dtype == torch.float32
assert (kept.dtype, kept.item(), narrowed.dtype, narrowed.item()) == (torch.float32, 2049, torch.float16, 2048)

optimizer, scaler, weights = torch.optim.SGD(net.parameters(), 0.25), torch.cuda.amp.GradScaler(2.0**16), []
for _ in range(2):
    optimizer.zero_grad()
    with torch.cuda.amp.autocast():
        loss = net(torch.ones(1, 1, device="cuda")).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    weights.append(net.weight.item())
assert weights == [1, 0.75] and scaler.get_scale() == 2**15
