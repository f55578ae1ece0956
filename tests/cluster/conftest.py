import multiprocessing
import os
import pickle
import shutil
import signal
import time
from contextlib import suppress

import pytest

from tests.helpers import Study, curve_table, run

PATIENCE = 120  # seconds after which a test counts as hung


class Job:
    """The command in a forked process, which inherits the test's patches and its imports."""

    def __init__(self, report, arguments, before):
        self._report = report
        self._process = multiprocessing.get_context("fork").Process(
            target=self._run, args=(arguments, before)
        )
        self._process.start()
        self.pid = self._process.pid

    def _run(self, arguments, before):
        os.setpgid(0, 0)
        before()
        self._report.write_bytes(pickle.dumps(run(*arguments)))

    def wait(self):
        self._process.join(PATIENCE)
        assert self._process.exitcode == 0, "the command hung or crashed"
        return pickle.loads(self._report.read_bytes())

    def stop(self):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.join()


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(arguments, before=lambda: None):
        jobs.append(Job(tmp_path / f"job-{len(jobs)}.pickle", arguments, before))
        return jobs[-1]

    yield start
    for job in jobs:
        job.stop()


@pytest.fixture
def wait_until():
    def wait_until(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    return wait_until


@pytest.fixture(scope="session")
def options():
    return ["--regions-only", "--no-report", "--models", "LSCLogan"]


def _three_subjects(folder):
    study = Study(folder)
    for number in (1, 2, 3):
        table = curve_table()
        table["Left-Putamen"] *= 1 + number / 10
        study.add_curves(f"sub-0{number}", table)
    return study


def _tables(study):
    return {path.name: path.read_bytes() for path in study.out.glob("sub-*/pet/*.tsv")}


@pytest.fixture
def study(tmp_path):
    """Three participants' regional curves, which differ."""
    return _three_subjects(tmp_path / "a study")


@pytest.fixture(scope="session")
def same_as_one_run(tmp_path_factory, options):
    """Checks that a study's tables are, byte for byte, those of one plain run."""
    plain = _three_subjects(tmp_path_factory.mktemp("plain"))
    plain.fit(*options)
    expected = _tables(plain)
    assert len({table for name, table in expected.items() if "kinpar" in name}) == 3
    return lambda study: _tables(study) == expected


@pytest.fixture
def unprivileged():
    """What to put before a command so that file permissions bind it, even as root."""
    if os.geteuid():
        return []
    if not shutil.which("setpriv"):
        pytest.skip("root ignores file permissions, and setpriv is not here to change that")
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@pytest.fixture
def mock_command(tmp_path, monkeypatch):
    """Puts a shell script on the PATH. It can keep notes in its own folder, `$HERE`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def mock_command(name, body):
        (folder / name).write_text(f'#!/usr/bin/env bash\nHERE="{folder}"\n{body}\n')
        (folder / name).chmod(0o755)
        return folder

    return mock_command
