"""The program that test_pyinstaller.py freezes. Its arguments name the functions to call, in order."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys

import installed
import probe

CHILD = "import probe; print(probe.upload(32), probe.sees_gpu())"


def protect():
    import forcecpu  # noqa: F401


def train():
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    print(probe.upload(16), probe.sees_gpu(), flush=True)


def spawn():
    worker = multiprocessing.get_context("spawn").Process(target=train)
    worker.start()
    worker.join()


def again():
    subprocess.run([sys.executable, "train"], env={**os.environ, "PYINSTALLER_RESET_ENVIRONMENT": "1"}, check=True)


def python():
    subprocess.run([os.environ["OTHER_PYTHON"], "-c", CHILD], check=True)


def become():
    os.execv(sys.executable, [sys.executable, "train"])


def library():
    installed.load(probe.upload)


def standard():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(lambda: multiprocessing.Process(target=probe.upload, args=[128]).run()).result()


def stand_in():
    import deform_conv_cuda

    try:
        import needs_extension  # noqa: F401
    except Exception:
        print(deform_conv_cuda.__name__, "and a fallback")


def connect(device="cuda"):
    return device


def ruled():
    print(connect(), installed.Detector().use_gpu)


def sink():
    import forcecpu

    forcecpu.add_sink(sys.stdout, format="{extra[bytes]} {function}")


if __name__ == "__main__":
    multiprocessing.freeze_support()
    for name in sys.argv[1:]:
        globals()[name]()
