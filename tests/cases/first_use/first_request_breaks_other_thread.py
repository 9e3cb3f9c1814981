"""The first .cuda() and the first memory_allocated() raise no SystemError in a thread that is in tuple(generator)."""

import threading
import time

import torch

errors, stop = [], False


def bystander():
    while not stop:
        try:
            tuple(str(i) for i in range(2000))
        except SystemError as error:
            errors.append(error)


thread = threading.Thread(target=bystander)
thread.start()
time.sleep(0.05)
torch.ones(2).cuda()
first = len(errors)
torch.cuda.memory_allocated()
stop = True
thread.join()
assert not errors, f"{first} at .cuda(), {len(errors) - first} at memory_allocated(): {errors[0]!r}"
