"""After Ctrl-C or a signal's timeout in the middle of the first request, .cpu() still copies."""

import signal

import torch

import forcecpu

# Or the signal lands in the loading of loguru.
forcecpu.enable(quiet=True)

# Ctrl-C after 10 ms of CPU time.
signal.signal(signal.SIGVTALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
try:
    torch.ones(2).cuda()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
except KeyboardInterrupt:
    print("interrupted")
x = torch.ones(2).cuda()
snapshot = x.cpu()
x *= 10
assert snapshot.tolist() == [1, 1], snapshot
