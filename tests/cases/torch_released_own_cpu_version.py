"""Where the author wrote a CPU version beside a kernel, it is used. This passes only under forcecpu."""

import torch


def leaky(x):
    if x.is_cuda:
        import never_compiled_kernel

        return never_compiled_kernel.leaky(x)
    return torch.nn.functional.leaky_relu(x, 0.5)


assert leaky(torch.tensor([-2.0, 2.0]).cuda() * 2).tolist() == [-2, 4]
