"""What the tests of the kernels' numbers share."""

import torch

close = torch.testing.assert_close


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def strided(tensor):
    """The same values in every other element of a transposed buffer."""
    buffer = tensor.new_empty(*tensor.shape[::-1], 2)[..., 0].permute(*reversed(range(tensor.dim())))
    return buffer.copy_(tensor)


def with_gradients(function, *inputs):
    """The result, a random gradient for it, and the gradients of the inputs."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    grad = torch.randn(result.shape, dtype=result.dtype, generator=torch.Generator().manual_seed(1))
    return result.detach(), grad, torch.autograd.grad(result, leaves, grad)


def some_rois(images, height, width, scale):
    """Regions that are ordinary, tiny, inside out, partly outside and far outside."""
    corners = torch.rand(12, 2, 2, dtype=torch.float64).sort(1).values.flatten(1) * torch.tensor([width, height] * 2)
    awkward = [
        [2.5, 3.5, 2.52, 3.51],
        [6.1, 5.2, 2.3, 1.4],
        [-3.2, -2.6, 4.5, 3.5],
        [width - 2.2, height - 2.7, width + 4.1, height + 3.3],
        [-40.3, -40.2, -30.1, -30.4],
        [0, 0, width - 1, height - 1],
    ]
    boxes = torch.cat((corners, torch.tensor(awkward, dtype=torch.float64))) / scale
    return torch.cat((torch.randint(images, (len(boxes), 1)), boxes), 1)
