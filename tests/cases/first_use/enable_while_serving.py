"""Other threads' requests go on working while enable() changes a setting."""

import threading
import time

import torch

import forcecpu

errors, stop = [], False


def serve():
    while not stop:
        try:
            torch.ones(2).cuda()
        except Exception as error:
            errors.append(repr(error))
        time.sleep(0.001)


torch.ones(2).cuda()
thread = threading.Thread(target=serve)
thread.start()
forcecpu.enable(quiet=True)
stop = True
thread.join()
assert not errors, (len(errors), errors[0])
