"""A job for two GPUs. Each rank compares its numbers with those of one process that has the whole batch."""

import os

import numpy as np
import paddle
import paddle.distributed as dist


def close(actual, expected):
    np.testing.assert_allclose(np.array(actual), np.array(expected), rtol=1e-4, atol=1e-5)


def network():
    nn = paddle.nn
    return nn.Sequential(nn.Conv2D(1, 2, 1), nn.BatchNorm2D(2), nn.Tanh(), nn.Flatten(), nn.Linear(8, 1))


def train_from_pretrained_weights(rank):
    if rank == 0:
        paddle.save(network().state_dict(), "pretrained.pdparams")
    dist.barrier()
    whole, part = network(), network()
    for net in (whole, part):
        net.set_state_dict(paddle.load("pretrained.pdparams"))
    part = paddle.DataParallel(paddle.nn.SyncBatchNorm.convert_sync_batchnorm(part))
    images = np.random.default_rng(0).normal(size=(5, 1, 2, 2)).astype("float32")
    # Paddle 2.6 has no gradients for an empty batch, on a GPU either.
    for split in (3, 5) if paddle.__version__ >= "3" else (3,):
        rows = slice(split, None) if rank else slice(split)
        expected, result = whole(paddle.to_tensor(images)), part(paddle.to_tensor(images[rows]).cuda())
        close(result, expected.numpy()[rows])
        (expected**2).sum().backward()
        (result**2).sum().backward()
        for ours, theirs in zip(part.parameters(), whole.parameters()):
            close(ours, theirs)
            if ours.trainable:
                close(ours.grad * 2, theirs.grad)
        whole.clear_gradients()
        part.clear_gradients()
    part.eval()
    assert part(paddle.to_tensor(images[:0])).shape == [0, 1]


def train_in_half(rank):
    net = paddle.nn.Linear(1, 1, weight_attr=paddle.nn.initializer.Constant(1.0))
    net, optimizer = paddle.amp.decorate(net, paddle.optimizer.SGD(0.25, parameters=net.parameters()), level="O2")
    model = paddle.DataParallel(net)
    with paddle.amp.auto_cast(level="O2"):
        loss = model(paddle.full([1, 1], 1.0 + 2 * rank)).sum()
    loss.backward()
    optimizer.step()
    assert (net.weight.dtype, net.weight.item()) == (paddle.float16, 0.5)
    total = paddle.full([1], 1.0 + rank, "float16")
    dist.all_reduce(total)
    assert total.item() == 3


def predict_with_the_high_level_model(rank):
    model = paddle.Model(paddle.nn.PReLU())
    model.prepare()
    close(model.predict_batch([np.full([1, 1], rank, "float32")])[0], [[0], [1]])


def communicate(rank):
    def mine():
        return paddle.to_tensor([1.0, 2.0]) + 10 * rank

    total, result = mine(), paddle.zeros([1])
    dist.all_reduce(total, group=dist.new_group([0, 1], backend="nccl"))
    dist.stream.all_reduce(total, use_calc_stream=True)
    dist.wait(total)
    close(total, [24, 28])
    dist.reduce_scatter(result, paddle.split(mine(), 2))
    close(result, [12 + 2 * rank])
    dist.stream.alltoall_single(total, mine())
    close(total, [1 + rank, 11 + rank])
    uneven = paddle.zeros([1 + 2 * rank])
    dist.stream.alltoall_single(uneven, mine(), [[1, 0], [1, 2]][rank], [[1, 1], [0, 2]][rank])
    close(uneven, [[1], [2, 11, 12]][rank])
    ring = [dist.P2POp(dist.isend, mine(), 1 - rank), dist.P2POp(dist.irecv, total, 1 - rank)]
    for task in dist.batch_isend_irecv(ring):
        task.wait()
    close(total, [11 - 10 * rank, 12 - 10 * rank])
    if paddle.__version__ >= "3":
        average = mine()
        dist.all_reduce(average, dist.ReduceOp.AVG)
        close(average, [6, 7])


def main():
    assert all(address.startswith("127.0.0.1:") for address in os.environ["PADDLE_TRAINER_ENDPOINTS"].split(","))
    paddle.set_device(f"gpu:{dist.ParallelEnv().dev_id}")
    dist.init_parallel_env()
    rank = dist.get_rank()
    assert (dist.get_world_size(), paddle.get_device()) == (2, f"gpu:{rank}")
    train_from_pretrained_weights(rank)
    train_in_half(rank)
    predict_with_the_high_level_model(rank)
    communicate(rank)
    dist.barrier()
    with open(f"finished{rank}", "w"):
        pass


if __name__ == "__main__":
    if "PADDLE_TRAINER_ID" in os.environ:
        main()
    else:
        dist.spawn(main, gpus="0,1")
