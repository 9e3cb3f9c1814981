"""Prints the dtype of many operators under CUDA's autocast.

With "fake" the tensors are torch's FakeTensors on "cuda", which go through the real CUDA autocast kernels and
need no arithmetic: that is the reference.
"""

import contextlib
import itertools
import json
import sys

import torch
import torch.nn.functional as F  # noqa: F401

# x is in half and y in float32; both are 4 by 4.
EXPRESSIONS = """
y @ y; F.linear(x, y); torch.einsum("ij,jk", y, y); torch.mv(y, y[0]); torch.addr(y, y[0], y[0]); F.prelu(x, y[0])
torch.linalg.multi_dot([y, y, y]); F.conv1d(y[None], y[..., None]); F.conv1d(y[None], y[..., None], padding="same")
torch.rnn_tanh_cell(y, y, y, y); x.softmax(0); x.log_softmax(0); x.softmax(0, dtype=x.dtype); x.sum(); x.sum(0)
x.sum(dtype=torch.float64); x.long().sum(); x.double().exp(); x.prod(); x.cumsum(0); x.mean(); x.var(); x.norm()
x.exp(); x.log(); x.sqrt(); x.rsqrt(); x**2; 2**x; x**x; 1 / x; x.tanh(); x.sigmoid(); x + x; x + y; x.abs()
F.layer_norm(x, [4], y[0]); F.group_norm(x, 2); F.rms_norm(x, [4]); F.normalize(x); F.softplus(x); F.gelu(x)
F.mse_loss(x, x); F.cross_entropy(x, x[0].long()); F.cosine_similarity(x, x); torch.logsumexp(x, 0); x.trace()
F.interpolate(x[None], scale_factor=2); F.interpolate(x[None, None], size=8, mode="bilinear")
F.pad(x[None], (1, 1), "reflect"); F.pad(x[None], (1, 1), "replicate"); F.max_pool3d(x[None, None], 1)
F.avg_pool3d(x[None, None], 1); F.grid_sample(x[None, None], x.view(1, 2, 4, 2), align_corners=True)
F.grid_sample(x[None, None], y.view(1, 2, 4, 2), align_corners=True); torch.cat([x, x]); torch.cat([x, y])
torch.stack([x.half(), x.bfloat16()]); torch.addcmul(x, x, x); torch.addcmul(x, x, y); torch.dot(x[0], y[0])
torch.atan2(x, x); x.scatter_add(0, x.long(), y); x.index_put((x[0].long(),), y); torch.tensordot(x, y, 1)
"""

mode = contextlib.nullcontext()
if sys.argv[1:] == ["fake"]:
    from torch._subclasses import FakeTensorMode

    mode = FakeTensorMode()
    torch.backends.cudnn.enabled = False
dtypes = {}
with mode:
    for dtype, line in itertools.product((torch.float16, torch.bfloat16), EXPRESSIONS.strip().splitlines()):
        x, y = torch.ones(4, 4, device="cuda", dtype=dtype), torch.ones(4, 4, device="cuda")
        with torch.autocast("cuda", dtype=dtype):
            dtypes.update({f"{source} in {dtype}": str(eval(source).dtype) for source in line.split("; ")})
print(json.dumps(dtypes))
