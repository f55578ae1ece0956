"""Clocks and tables."""

import os
import subprocess
import time
from typing import NamedTuple

ENVIRONMENT = {}
"""What commands are run with: the user's, without the benchmark's own thread limits."""

# A small process starts the command, so that the peak is not inherited from this large one.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
print(status, time.perf_counter() - start, usage.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def best(function, budget=1.0):
    """The least seconds of several calls, after one that warms the caches unless it is slow."""
    times = []
    while len(times) < 7 and (len(times) < 2 or sum(times) < budget) and sum(times[:1]) < 10:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def command(arguments, before=lambda: None, repeats=3, **variables):
    """The fastest of some runs: wall time, and the peak resident memory of its largest process."""
    costs = []
    while len(costs) < repeats and sum(cost.seconds for cost in costs) < 40:
        before()
        os.sync()  # or the last command's writes would be charged to this one
        done = subprocess.run(
            ["python3", "-S", "-c", _MEASURE, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=ENVIRONMENT | variables,
            check=True,
        )
        status, *cost = map(float, done.stdout.split())
        if status:
            raise SystemExit(f"{arguments} failed:\n{done.stderr}")
        costs.append(Cost(*cost))
    return min(costs)


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
