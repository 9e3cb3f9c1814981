"""Eight threads that make Paddle's first request at once all get the right values and dtypes."""

import subprocess
import sys
import threading

import forcecpu

# A process has only one first request, so each kind gets a process.
if len(sys.argv) == 1:
    statuses = [subprocess.call([sys.executable, "-W", "ignore", __file__, kind]) for kind in ("snapshot", "amp")]
    sys.exit(any(statuses))

forcecpu.enable(quiet=True)

import paddle  # noqa: E402

# A service that has loaded its model already.
if sys.argv[1] == "amp":
    paddle.set_device("gpu")
    model = paddle.nn.Linear(2, 2)


def request():
    if sys.argv[1] == "amp":
        with paddle.amp.auto_cast():
            return str(paddle.matmul(paddle.ones([2, 2]), model.weight).dtype)
    y = paddle.ones([2]).cuda() * 2
    snapshot = y.cpu()
    y.add_(paddle.ones([2]).cuda())
    return snapshot.tolist()


def work():
    barrier.wait()
    try:
        results.append(request())
    except Exception as error:
        results.append(repr(error)[:60])


barrier, results = threading.Barrier(8), []
threads = [threading.Thread(target=work) for _ in range(8)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
right = request()
assert results == [right] * 8, f"{sys.argv[1]}: expected {right}, got {results}"
