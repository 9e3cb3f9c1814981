"""PointNet++'s operators under their three conventions, against loops."""

import pointnet2_cuda as wrappers
import torch
from pointnet2_ops import pointnet2_utils as utils

from tests.kernels.helpers import close, randn, with_gradients


def furthest(cloud, count, threads, padding=-1):
    """Each thread finds its best point, and then the upper half of the threads is merged into the lower."""
    nearest, chosen = [1e10] * len(cloud), [0]
    while len(chosen) < count:
        best = [(-1, 0)] * threads
        for index, distance in enumerate((cloud - cloud[chosen[-1]]).square().sum(1).tolist()):
            if cloud[index].square().sum() > padding:
                nearest[index] = min(nearest[index], distance)
                best[index % threads] = max(best[index % threads], (nearest[index], index), key=lambda each: each[0])
        while half := len(best) // 2:
            best = [high if high[0] > low[0] else low for low, high in zip(best[:half], best[half:])]
        chosen.append(best[0][1])
    return chosen


def test_sampling_breaks_ties_and_skips_padding_as_the_kernels_do():
    clouds = torch.randint(-1, 2, (2, 21, 3)).float()
    clouds[:, 5] = 0
    assert utils.furthest_point_sample(clouds, 24).tolist() == [furthest(cloud, 24, 16, 1e-3) for cloud in clouds]
    out = torch.empty(2, 24, dtype=torch.int32)
    wrappers.furthest_point_sampling_wrapper(2, 21, 24, clouds, torch.full((2, 21), 1e10), out)
    assert out.tolist() == [furthest(cloud, 24, 16) for cloud in clouds]


def test_a_ball_holds_its_first_points_and_is_filled_with_the_first():
    # The second is more than one chunk, and some balls of the first are empty.
    for count, radius in ((30, 0.25), (9000, 0.05)):
        points, centres, out = torch.rand(2, count, 3), torch.rand(2, 40, 3), torch.zeros(2, 40, 4, dtype=torch.int32)
        inside = (centres[:, :, None] - points[:, None]).square().sum(3) < radius**2
        found = [ball.nonzero().flatten().tolist() or [0] for ball in inside.flatten(0, 1)]
        expected = torch.tensor([(each + each[:1] * 4)[:4] for each in found], dtype=torch.int32).view(2, 40, 4)
        wrappers.ball_query_wrapper(2, count, 40, radius, 4, centres, points, out)
        close((utils.ball_query(radius, 4, points, centres), out), (expected, expected))


def test_the_three_nearest_with_ties_and_with_too_few():
    unknown, known = torch.randint(3, (2, 2, 9, 3)).float()
    squares, indices = (
        each[..., :3] for each in (unknown[:, :, None] - known[:, None]).square().sum(3).sort(stable=True)
    )
    close(utils.three_nn(unknown, known), (squares.sqrt(), indices.int()))
    found = torch.empty_like(squares), torch.empty_like(indices).int()
    wrappers.three_nn_wrapper(2, 9, 9, unknown, known, *found)
    close(found, (squares, indices.int()))
    distances, indices = utils.three_nn(unknown, known[:, :1])
    assert distances[..., 1:].isinf().all() and not indices.any()


def test_grouping_and_interpolation_and_their_gradients():
    features, indices, weights = randn(2, 4, 6), torch.randint(6, (2, 5, 3), dtype=torch.int32), randn(2, 5, 3)

    def grouped(features):
        return torch.stack([cloud[:, chosen.long()] for cloud, chosen in zip(features, indices)])

    for name, ours, theirs, sizes, back, given in (
        ("group_points", utils.grouping_operation, grouped, (6, 5, 3), (6, 5, 3), [indices]),
        ("gather_points", utils.gather_operation, lambda x: grouped(x)[..., 0], (6, 5), (6, 5), [indices[..., 0]]),
        (
            "three_interpolate",
            utils.three_interpolate,
            lambda x: (grouped(x) * weights[:, None]).sum(3),
            (6, 5),
            (5, 6),
            [indices, weights],
        ),
    ):
        expected, grad, grads = reference = with_gradients(theirs, features)
        close(with_gradients(lambda x, ours=ours, given=given: ours(x, *given), features), reference)
        out, found = torch.empty_like(expected), torch.zeros_like(features)
        getattr(wrappers, f"{name}_wrapper")(2, 4, *sizes, features, *given, out)
        getattr(wrappers, f"{name}_grad_wrapper")(2, 4, *back, grad, *given, found)
        close((out, found), (expected, *grads))
