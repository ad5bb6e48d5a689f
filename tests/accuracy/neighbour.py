"""A bursty neighbour: arithmetic and memory traffic that come and go, busy half of the time.

Each burst lands on a CPU chosen at random, so some share the CPU of the code being timed.
"""

import os
import random
import time

import numpy as np

MEAN_SECONDS = 0.3

parent, rng = os.getppid(), random.Random()
cpus = sorted(os.sched_getaffinity(0))[-2:]
square, long = np.ones((256, 256)), np.ones(4_000_000)
while os.getppid() == parent:
    os.sched_setaffinity(0, [rng.choice(cpus)])
    work = rng.choice([lambda: square @ square, lambda: np.add(long, 1, out=long)])
    end = time.monotonic() + rng.expovariate(1 / MEAN_SECONDS)
    while time.monotonic() < end:
        work()
    time.sleep(rng.expovariate(1 / MEAN_SECONDS))
