"""Jobs that share folders, are killed, are stopped, or cannot write."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from bids_petquant.interfaces.step import Step
from tests.helpers import read_tsv


@pytest.fixture
def before_fitting(monkeypatch):
    """Has a worker call `action(scan)` as it reaches the node that fits the model."""
    call = Step._call

    def before_fitting(action):
        def patched(step, outcome):
            if outcome.folder.name == "lsc_logan":
                action(outcome.folder.parent.name)
            return call(step, outcome)

        monkeypatch.setattr(Step, "_call", patched)

    return before_fitting


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("own_work_folder", [False, True])
def test_four_jobs_share_folders_and_fit_each_scan_once(
    study, options, start, same_as_one_run, before_fitting, own_work_folder
):
    fits = study.folder / "fits"

    def note(scan):
        with fits.open("a") as stream:
            print(scan, file=stream)
        time.sleep(0.3)  # so that the other jobs arrive while this one holds the scan

    before_fitting(note)
    work = ["-w", study.folder / "work"] * own_work_folder
    jobs = [
        start(study.arguments(*options, *work, "--participant-label", *labels.split()))
        for labels in ("01 02 03", "01 02", "02 03", "03")
    ]
    assert [(ran.code, ran.errors) for ran in (job.wait() for job in jobs)] == [(0, [])] * 4
    assert sorted(fits.read_text().split()) == ["sub-01", "sub-02", "sub-03"]
    assert same_as_one_run(study)
    assert not list(study.out.rglob("*.partial"))


def test_a_killed_worker_fails_only_its_scan(
    study, options, start, same_as_one_run, before_fitting, monkeypatch
):
    before_fitting(lambda scan: scan == "sub-02" and os.kill(os.getpid(), signal.SIGKILL))
    ran = start(study.arguments(*options, "--nprocs", 1)).wait()  # sub-03 needs a new worker
    (error,) = ran.errors
    assert ran.code == 1
    assert "sub-02" in error and "lack of memory" in error and "--nprocs" in error
    assert start(study.arguments(*options, level="group")).wait().code == 0
    assert list(read_tsv(study.out / "group" / "scans.tsv")["status"]) == ["done", "failed", "done"]

    monkeypatch.undo()
    again = start(study.arguments(*options)).wait()
    assert (again.code, again.err.count("reused")) == (0, 2)
    assert same_as_one_run(study)


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.kill, signal.SIGTERM),  # docker stop
        (os.killpg, signal.SIGTERM),  # SLURM, at the time limit
        (os.killpg, signal.SIGINT),  # Ctrl-C
        (os.kill, signal.SIGKILL),
    ],
)
def test_a_stopped_run_leaves_no_worker_and_can_be_taken_up(
    study, options, start, same_as_one_run, before_fitting, wait_until, monkeypatch, send, number
):
    worker = study.folder / "worker"

    def stall(scan):
        if scan == "sub-02":
            worker.symlink_to(str(os.getpid()))
            time.sleep(600)

    before_fitting(stall)
    job = start(
        study.arguments(*options, "--nprocs", 1),
        before=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_until(worker.is_symlink)
    send(job.pid, number)
    if number != signal.SIGKILL:
        ran = job.wait()
        assert (ran.code, ran.errors) == (128 + number, [])
        assert ran.err.splitlines()[-1].startswith("stopped; run the same command again")
    wait_until(lambda: not alive(worker.readlink()))
    assert all(name.startswith("sub-01") for name in study.outputs())

    monkeypatch.undo()
    assert start(study.arguments(*options)).wait().code == 0
    assert same_as_one_run(study)


def test_a_read_only_output_folder(study, options, unprivileged):
    study.out.mkdir(mode=0o555)
    command = [*unprivileged, sys.executable, "-m", "bids_petquant", *study.arguments(*options)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 73
    assert str(study.out) in line and "cannot be written (Permission denied)" in line


@pytest.mark.parametrize("blocked", ["out", "work"])
def test_a_file_where_a_folder_must_go(study, options, start, blocked):
    (study.folder / blocked).write_text("")
    ran = start(study.arguments(*options, "-w", study.folder / "work")).wait()
    assert ran.code == 73
    assert ran.errors and all("cannot be written" in line for line in ran.errors)


def test_a_full_disk_publishes_nothing(study, options, start, same_as_one_run, monkeypatch):
    def fill_disk(step, outcome):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
        return call(step, outcome)

    call = Step._call
    monkeypatch.setattr(Step, "_call", fill_disk)
    ran = start(study.arguments(*options)).wait()
    assert ran.code == 73, ran.err
    assert not study.outputs()

    monkeypatch.undo()
    assert start(study.arguments(*options)).wait().code == 0
    assert same_as_one_run(study)
