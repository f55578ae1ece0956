"""The time of the regional group level for many scans, and the memory of the group maps.

python -m benchmarks.group_scale
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.group_study import MadeStudy

N_REGIONS = 120
SHAPE = (97, 115, 97)
"""The template at 2 mm."""
_OTHER_COLUMNS = ("BPND-se", "DVR", "AIC", "misfit", "BPND-tstar-change", "BPND-k2prime-change")


def make_study(root, n_scans, sessions, models, maps):
    """Two groups of participants. Returns the study and the number of voxels in its maps' brain."""
    study, rng = MadeStudy(root), np.random.default_rng(0)
    subjects = [f"{i:04}" for i in range(n_scans // len(sessions))]
    n = len(subjects)
    study.participants(subjects, group=rng.choice(["a", "b"], n), age=rng.integers(20, 80, n))
    typical = rng.uniform(0.1, 3, N_REGIONS)
    radius = np.sqrt(
        sum(((i - s / 2) / (0.38 * s)) ** 2 for i, s in zip(np.indices(SHAPE), SHAPE, strict=True))
    )
    for scan in (f"sub-{subject}_ses-{session}" for subject in subjects for session in sessions):
        for model in models:
            values = {f"region-{i}": x for i, x in enumerate(rng.normal(typical, 0.1 * typical))}
            others = {title: rng.uniform(2, 3, N_REGIONS) for title in _OTHER_COLUMNS}
            study.fit(scan, values, model, columns=others)
        if maps:
            edge = 1 + rng.normal(0, 0.01, SHAPE)
            study.map(scan, np.where(radius < edge, rng.normal(2, 0.2, SHAPE), np.nan))
    return study, int((radius < 1).sum())


def measure(study, *options):
    """Run the command in a new process: its seconds, CPU seconds and peak memory in MB."""
    code = "from bids_petquant.cli.main import main; raise SystemExit(main())"
    command = [sys.executable, "-c", code, study.raw, study.out, "group", *options]
    start = time.perf_counter()
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    return f"{time.perf_counter() - start:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scans", type=int, default=1000, help="for the regional level")
    parser.add_argument("--maps", type=int, nargs="*", default=[20, 100], help="numbers of maps")
    arguments = parser.parse_args()
    for n in filter(None, (4, arguments.scans)):
        with tempfile.TemporaryDirectory() as root:
            study, _ = make_study(root, n, ("test", "retest"), ("LSCLogan", "MRTM2"), maps=False)
            print(f"{n} scans, 2 models, {N_REGIONS} regions:", measure(study))
            if n > 4:
                model = ("--formula", "group*session + age", "--paired")
                print("  with a linear model:", measure(study, *model))
    for n in arguments.maps:
        with tempfile.TemporaryDirectory() as root:
            study, voxels = make_study(root, n, ("a",), ("LSCLogan",), maps=True)
            sizes = (4 * n * count / 2**20 for count in (np.prod(SHAPE), voxels))
            print("{} maps, {:.0f} MB whole and {:.0f} MB masked".format(n, *sizes))
            model = ("--formula", "group + age", "--contrasts", "group")
            print("  mean and SD:", measure(study))
            print("  with a linear model:", measure(study, *model))
            if n == arguments.maps[0]:
                print("  by permutation:", measure(study, *model, "--correction", "permutation"))


if __name__ == "__main__":
    main()
