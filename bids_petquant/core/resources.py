"""The CPUs and memory that this job may use, which can be far fewer than the host's."""

import math
import os
from functools import cache
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")

# Where SLURM, SGE, LSF, Torque and PBS state a job's CPUs. The first that is set counts.
_ALLOCATED_CPUS = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
    "PBS_NUM_PPN",
    "NCPUS",
)


def _cgroup_values(controller: str, *names: str) -> list[list[float]]:
    """The numbers in the named files, for this process's cgroup and each ancestor with a limit."""
    if not _OWN_CGROUPS.exists():
        return []
    found = []
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents):
            files = [_CGROUP_ROOT / controllers / folder / name for name in names]
            if all(os.access(file, os.R_OK) for file in files):
                words = [word for file in files for word in file.read_text().split()]
                if all(word.isdigit() for word in words):
                    found.append([float(word) for word in words])
    return found


def _stated(name: str) -> list[float]:
    """The limit in an environment variable, if it holds one; 0 means none."""
    value = os.environ.get(name, "")
    return [float(value)] if value.isdigit() and int(value) > 0 else []


@cache
def available_cpus() -> int:
    """The least of the CPU affinity, the cgroup quota and the scheduler's allocation."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _cgroup_values("cpu", "cpu.max")
    quotas += _cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    allocated = [count for name in _ALLOCATED_CPUS for count in _stated(name)][:1]
    return max(1, math.floor(min([own or 1, *(q / period for q, period in quotas), *allocated])))


def available_memory() -> float:
    """The least of the host's memory, the cgroup limit and SLURM's allocation, in bytes."""
    limits = [float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))]
    for name in ("memory.max", "memory.limit_in_bytes"):
        limits += [values[0] for values in _cgroup_values("memory", name)]
    limits += [mb * 2**20 for mb in _stated("SLURM_MEM_PER_NODE")]
    limits += [mb * 2**20 * available_cpus() for mb in _stated("SLURM_MEM_PER_CPU")]
    return min(limits)
