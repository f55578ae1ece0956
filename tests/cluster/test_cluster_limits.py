"""The CPUs and memory that a job may use, and that the workers keep to them."""

import os
import time

import pytest

from bids_petquant.core import resources
from bids_petquant.core.threads import thread_count
from bids_petquant.interfaces.step import Step
from bids_petquant.workflows.pool import Pool, Task

GIB = 2**30
V1 = "5:memory:/slurm/job\n3:cpu,cpuacct:/slurm/job\n1:name=systemd:/\n"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """The limits on a host with 64 CPUs and 256 GiB, of which the affinity allows 16 CPUs."""
    for name in (*resources._ALLOCATED_CPUS, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": GIB, "SC_PHYS_PAGES": 256}.get)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")

    def limits(files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n".replace("\n\n", "\n"))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        resources.available_cpus.cache_clear()
        return resources.available_cpus(), resources.available_memory() / GIB

    yield limits
    resources.available_cpus.cache_clear()


def test_affinity_and_the_hosts_memory(limits):
    assert limits() == (16, 256)


def test_cgroup_v2_takes_the_tightest_ancestor(limits):
    files = {
        "own": "0::/job/step",
        "job/cpu.max": "450000 100000",
        "job/memory.max": 8 * GIB,
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": 12 * GIB,
    }
    assert limits(files) == (4, 8)


def test_half_a_cpu_in_a_container_is_one(limits):
    assert limits({"own": "0::/", "cpu.max": "50000 100000", "memory.max": "max"}) == (1, 256)


@pytest.mark.parametrize("folder", ["slurm/job", "."])  # a container sees its cgroup as the root
def test_cgroup_v1(limits, folder):
    files = {
        "own": V1,
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": 300000,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100000,
        f"memory/{folder}/memory.limit_in_bytes": 6 * GIB,
    }
    assert limits(files) == (3, 6)


def test_cgroup_v1_without_limits(limits):
    files = {
        "own": V1,
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 9223372036854771712,
    }
    assert limits(files) == (16, 256)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, (4, 256)),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "16384"}, (8, 16)),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "2048"}, (4, 8)),
        ({"SLURM_CPUS_PER_TASK": "32", "SLURM_MEM_PER_NODE": "0"}, (16, 256)),
        ({"SLURM_CPUS_PER_TASK": ""}, (16, 256)),
        ({"NSLOTS": "2"}, (2, 256)),
        ({"LSB_DJOB_NUMPROC": "3"}, (3, 256)),
        ({"NCPUS": "5"}, (5, 256)),
    ],
)
def test_the_schedulers_allocation(limits, variables, expected):
    assert limits(**variables) == expected


def _busy(notify):
    notify("started")
    time.sleep(0.1)


@pytest.mark.parametrize(("memory", "expected"), [(100, 3), (25, 2), (5, 1)])
def test_the_pool_keeps_within_its_workers_and_memory(memory, expected):
    pool = Pool(workers=3, threads=1, memory=memory)
    pool.queue.extend(Task(_busy, (), memory=10) for _ in range(4))
    events = pool.events()
    next(events)
    assert 4 - len(pool.queue) == expected
    assert [event.kind for event in events].count("done") == 4


@pytest.mark.parametrize(
    ("given", "workers", "threads"),
    [
        ("--nprocs 6", 3, 2),
        ("--nprocs 4 --omp-nthreads 2", 2, 2),
        ("--nprocs 2 --omp-nthreads 8", 1, 2),
    ],
)
def test_workers_and_threads_fit_the_cpus(
    study, options, start, monkeypatch, given, workers, threads
):
    def note(step, outcome):
        (study.folder / f"worker_{os.getpid()}_{thread_count()}").touch()
        return call(step, outcome)

    call = Step._call
    monkeypatch.setattr(Step, "_call", note)
    assert start(study.arguments(*options, "--mem", "64G", *given.split())).wait().code == 0
    seen = [int(path.name.split("_")[2]) for path in study.folder.glob("worker_*")]
    assert seen == [threads] * workers
