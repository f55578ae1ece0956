"""Running scans as cluster jobs, which nipype's plugins submit and watch.

A job is one scan's whole graph, run as a local worker runs it, under the same lock and in the same
work folder. Most nodes take less time than a job takes to start, so none has a job of its own.
"""

import logging
import math
import os
import pickle
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import nipype
import yaml
from nipype.interfaces.base import CommandLine
from nipype.interfaces.utility import IdentityInterface
from nipype.pipeline import plugins
from nipype.pipeline.engine import Node

from bids_petquant.core.errors import PetQuantError, UsageError
from bids_petquant.core.resources import available_cpus
from bids_petquant.core.settings import Settings
from bids_petquant.core.threads import set_thread_count
from bids_petquant.dataset.text import read_text
from bids_petquant.dataset.writing import atomically, writing
from bids_petquant.interfaces.publishing import Result, fail
from bids_petquant.planning.plan import Scan
from bids_petquant.workflows.participant import memory_needed, run_scan


class _Scheduler(NamedTuple):
    submit: str
    cancel: str
    arguments: tuple[str, ...]
    """What its plugin reads from ``plugin_args``, beyond `_SHARED_ARGUMENTS`."""


_SCHEDULERS = {
    "SLURM": _Scheduler("sbatch", "scancel", ("sbatch_args", "jobid_re")),
    "SGE": _Scheduler("qsub", "qdel", ("qsub_args", "qstatProgramPath", "qstatCachedProgramPath")),
    "PBS": _Scheduler("qsub", "qdel", ("qsub_args", "max_jobname_len")),
    "LSF": _Scheduler("bsub", "bkill", ("bsub_args",)),
    "OAR": _Scheduler("oarsub", "oardel", ("oarsub_args", "max_jobname_len")),
    "Condor": _Scheduler("condor_qsub", "condor_rm", ("qsub_args",)),
}

# These add only dependencies between jobs, and scans have none.
_GRAPHS = {"SLURMGraph": "SLURM", "SGEGraph": "SGE", "PBSGraph": "PBS"}

# nipype's process pools hang when a worker is killed, so `pool.Pool` stands in for them.
_LOCAL = ("MultiProc", "LegacyMultiProc", "Linear")

# Jobs at once, within most sites' limits; seconds between looks at the queue; and seconds for which
# a network file system may hide the result of a job that has ended.
_PACE = {"max_jobs": 100, "poll_sleep_duration": 2, "job_finished_timeout": 60}
_SHARED_ARGUMENTS = ("template", "max_tries", "retry_timeout", *_PACE)

_MEMORY_MARGIN = 2
"""SLURM kills a job that outgrows its request, so it asks for this multiple of the estimate."""

_SCRIPT, _TASK, _RESULT = "job.sh", "task.pickle", "result.pickle"


class Plugin(NamedTuple):
    name: str
    arguments: dict[str, Any]


@dataclass(eq=False)
class _Job:
    scan: Scan
    folder: Path
    number: int | str
    left_queue: float = math.inf


class _CheckedCommand(CommandLine):
    """The plugins expect a failed command to raise, which nipype's own no longer does.

    Without this, a refused job loses its reason, and a busy scheduler looks like an empty queue.
    """

    def _run_interface(self, runtime: Any, *arguments: Any) -> Any:
        runtime = super()._run_interface(runtime, *arguments)
        if runtime.returncode:
            raise RuntimeError(runtime.stderr)
        return runtime


def read_plugin(text: str) -> Plugin | None:
    """A plugin from its name or from a YAML file. None stands for this machine's processes."""
    names = {name.casefold(): name for name in (*_SCHEDULERS, *_GRAPHS, *_LOCAL)}
    given, arguments = (text, {}) if text.casefold() in names else _read_file(Path(text))
    if given.casefold() not in names:
        raise UsageError(
            f"--use-plugin: {given!r} is neither a file nor a plugin that can be used; "
            f"choose from {', '.join([*_SCHEDULERS, *_LOCAL])}"
        )
    name = names[given.casefold()]
    if name in _LOCAL:
        return None
    name = _GRAPHS.get(name, name)
    _check_arguments(arguments, name, text)
    if not shutil.which(_SCHEDULERS[name].submit):
        raise UsageError(
            f"--use-plugin: {name} needs {_SCHEDULERS[name].submit}, which is not on the PATH; "
            "run where jobs can be submitted, or with a container use a job array"
        )
    return Plugin(name, arguments)


def _read_file(path: Path) -> tuple[str, dict[str, Any]]:
    if not path.is_file():
        return str(path), {}
    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise UsageError(f"is not valid YAML ({' '.join(str(error).split())})", path) from None
    if not (
        isinstance(content, dict)
        and set(content) <= {"plugin", "plugin_args"}
        and isinstance(content.get("plugin"), str)
        and isinstance(content.get("plugin_args") or {}, dict)
    ):
        raise UsageError("must hold 'plugin: NAME' and at most a mapping 'plugin_args'", path)
    return content["plugin"], content.get("plugin_args") or {}


def _check_arguments(arguments: dict[str, Any], name: str, file: str) -> None:
    """nipype ignores what it does not know, so a misspelt limit would go unnoticed."""
    known = (*_SCHEDULERS[name].arguments, *_SHARED_ARGUMENTS)
    for key, value in arguments.items():
        if key not in known:
            raise UsageError(f"{name} does not take this; it takes {', '.join(known)}", file, key)
        if key in (*_PACE, "max_tries", "retry_timeout", "max_jobname_len"):
            least = int(key == "max_jobs")
            if not (isinstance(value, int | float) and value >= least):
                raise UsageError(f"must be a number, {least} or more", file, key)
        elif not isinstance(value, str):
            raise UsageError("must be one piece of text", file, key)


def run_with_plugin(plugin: Plugin, scans: list[Scan], settings: Settings) -> Iterator[Result]:
    """Submit a job for each scan, and yield each result as it comes. Stopping cancels the rest."""
    pace = _PACE | plugin.arguments
    runner = _runner(plugin)
    waiting = deque(scans)
    jobs: deque[_Job] = deque()
    try:
        while waiting or jobs:
            while waiting and len(jobs) < pace["max_jobs"]:
                jobs.append(_submit(runner, plugin, waiting.popleft(), settings))
            time.sleep(pace["poll_sleep_duration"])
            # The plugins ask about one job at a time, so each look at the queue is for one.
            jobs.rotate(-1)
            _look_up(runner, jobs[0])
            for job in list(jobs):
                if result := _collect(job, settings, pace["job_finished_timeout"]):
                    jobs.remove(job)
                    yield result
    finally:
        _cancel(plugin, jobs)


def run_job(folder: Path) -> None:
    """What a cluster job does: the scan in `folder`, on the CPUs that the job was given."""
    scan, settings = pickle.loads((folder / _TASK).read_bytes())
    set_thread_count(min(settings.omp_nthreads or available_cpus(), available_cpus()))
    result = run_scan(lambda step: print(f"{scan.name}: {step}", flush=True), scan, settings)
    with atomically(folder / _RESULT) as partial:
        partial.write_bytes(pickle.dumps(result))


def _runner(plugin: Plugin) -> Any:
    for logger in ("nipype.workflow", "nipype.interface"):
        nipype.logging.getLogger(logger).setLevel(logging.CRITICAL)
    # The plugins put it in each job's name, and fail without it.
    os.environ.setdefault("LOGNAME", os.environ.get("USER", "petquant"))
    kind = getattr(plugins, f"{plugin.name}Plugin")
    vars(sys.modules[kind.__module__])["CommandLine"] = _CheckedCommand
    return kind(plugin_args=plugin.arguments)


def _submit(runner: Any, plugin: Plugin, scan: Scan, settings: Settings) -> _Job:
    with writing(settings.work):
        settings.work.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"job_{scan.name}_", dir=settings.work))
        (folder / _TASK).write_bytes(pickle.dumps((scan, settings)))
        command = shlex.join([sys.executable, "-m", "bids_petquant.cli.job", str(folder)])
        (folder / _SCRIPT).write_text(f"{runner._template.rstrip()}\n{command}\n")
        (folder / _SCRIPT).chmod(0o700)
    node = Node(IdentityInterface(["scan"]), scan.name.replace("+", "_"), base_dir=str(folder))
    if plugin.name == "SLURM":
        node.plugin_args = {"sbatch_args": _sbatch_arguments(runner, scan, settings)}
    # The plugins hand this path, and its folder, to a shell as they are.
    script = f"{shlex.quote(str(folder))}/{_SCRIPT}"
    try:
        return _Job(scan, folder, runner._submit_batchtask(script, node))
    except Exception as error:  # a reply that a plugin cannot parse may raise anything
        shutil.rmtree(folder, ignore_errors=True)
        reason = " ".join(str(error.__context__ or error).split())
        raise UsageError(
            f"--use-plugin: the job for {scan.name} was refused ({reason}); "
            "mend plugin_args in its YAML file"
        ) from None


def _sbatch_arguments(runner: Any, scan: Scan, settings: Settings) -> str:
    """The CPUs and memory that the scan needs, where the user has asked for none."""
    asked = f"{runner._sbatch_args or ''} {runner._template}".split()
    arguments = []
    if not any(word.startswith(("-c", "--cpus-per-task")) for word in asked):
        arguments.append(f"--cpus-per-task={settings.omp_nthreads or 1}")
    if not any(word.startswith("--mem") for word in asked):
        arguments.append(f"--mem={math.ceil(_MEMORY_MARGIN * memory_needed(scan) / 2**20)}M")
    return " ".join(arguments)


def _look_up(runner: Any, job: _Job) -> None:
    """Note when the job is first missed. A scheduler that does not answer is asked again later."""
    with suppress(RuntimeError):
        gone = not runner._is_pending(job.number)
        job.left_queue = min(job.left_queue, time.monotonic()) if gone else math.inf


def _collect(job: _Job, settings: Settings, patience: float) -> Result | None:
    """How the job ended, or None while it may still give a result."""
    path = job.folder / _RESULT
    if path.exists():
        result: Result = pickle.loads(path.read_bytes())
        shutil.rmtree(job.folder, ignore_errors=True)
        return result
    if time.monotonic() < job.left_queue + patience:
        return None
    error = PetQuantError(
        f"its job, {job.number}, ended without a result, most likely killed for lack of memory or "
        f"time; see its log in {job.folder}, and ask for more in plugin_args (--use-plugin)"
    )
    return fail(settings.output_dir, job.scan.record(), [error])


def _cancel(plugin: Plugin, jobs: deque[_Job]) -> None:
    if jobs:
        command = [_SCHEDULERS[plugin.name].cancel, *(str(job.number) for job in jobs)]
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, capture_output=True, timeout=20, check=False)
    for job in jobs:
        shutil.rmtree(job.folder, ignore_errors=True)
