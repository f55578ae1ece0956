"""Running the participant level: each scan's graph, then each participant's report."""

import shutil
import signal
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_petquant.core.errors import ExitCode, PetQuantError
from bids_petquant.core.resources import available_cpus
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.images import read_header
from bids_petquant.dataset.replacing import reuse
from bids_petquant.dataset.writing import locked, write_text
from bids_petquant.interfaces.publishing import Result, fail
from bids_petquant.interfaces.step import explain
from bids_petquant.planning.plan import Scan
from bids_petquant.workflows.graph import Graph
from bids_petquant.workflows.pool import Notify, Pool, Task
from bids_petquant.workflows.scan import PUBLISH, init_scan_wf, plan_fingerprint

# A worker's memory in bytes: its libraries, the registrations, and this multiple of the image.
_LIBRARIES, _REGISTRATION, _IMAGE_COPIES = 500e6, 1.5e9, 1.5


class Progress(NamedTuple):
    scan: str
    step: str


class Reported(NamedTuple):
    subject: str
    error: PetQuantError | None


def run_participants(
    settings: Settings, scans: list[Scan]
) -> Iterator[Progress | Result | Reported]:
    """Process `scans`, telling what happens as it does."""
    remaining = Counter(scan.entities["sub"] for scan in scans)
    finished, todo = [], []
    for scan in scans:
        if settings.write_graph and scan.plan:
            _write_graph(scan, settings)
        if result := _without_running(scan, settings):
            finished.append(result)
        else:
            todo.append(scan)
    submitted: Iterable[Result] = ()
    if settings.use_plugin:
        from bids_petquant.workflows.plugins import read_plugin, run_with_plugin

        if plugin := read_plugin(settings.use_plugin):
            submitted, todo = run_with_plugin(plugin, todo, settings), []
    pool = _pool(settings, len(todo) or len(remaining))
    pool.queue.extend(Task(run_scan, (scan, settings), memory_needed(scan)) for scan in todo)

    def ended(result: Result) -> Result:
        subject = result.record.entities["sub"]
        remaining[subject] -= 1
        if not (settings.report or result.reused):
            with suppress(OSError):  # it would show the numbers of an earlier run
                (settings.output_dir / f"sub-{subject}.html").unlink()
        if settings.report and not remaining[subject]:
            pool.queue.appendleft(Task(_report, (settings.output_dir, subject), _LIBRARIES))
        return result

    yield from map(ended, chain(finished, submitted))
    for task, kind, value in pool.events():
        if task.function is _report:
            yield value if kind == "done" else Reported(task.arguments[1], _death(value))
        elif kind == "progress":
            yield Progress(task.arguments[0].name, value)
        elif kind == "done":
            yield ended(value)
        else:
            yield ended(fail(settings.output_dir, task.arguments[0].record(), [_death(value)]))


def redraw_reports(settings: Settings, subjects: list[str]) -> Iterator[Reported]:
    pool = _pool(settings, len(subjects))
    pool.queue.extend(Task(_report, (settings.output_dir, s), _LIBRARIES) for s in subjects)
    for task, kind, value in pool.events():
        yield value if kind == "done" else Reported(task.arguments[1], _death(value))


def memory_needed(scan: Scan) -> float:
    """An estimate, in bytes."""
    plan = scan.plan
    if not plan or plan.pet.tables:
        return _LIBRARIES
    frames = sum(len(run.start) for run in plan.pet.acquisitions)
    image = 4.0 * frames * np.prod(read_header(plan.pet.files[0]).stored.shape, dtype=float)
    registers = bool(plan.anatomy.atlas) or plan.anatomy.to_t1w == "register"
    return _LIBRARIES + _IMAGE_COPIES * image + _REGISTRATION * registers


def conclude(graph: Graph, scan: Scan, settings: Settings) -> Result:
    """The result of a graph that has run. The default work folder keeps only unfinished work."""
    try:
        result: Result = graph.result(PUBLISH)
    except PetQuantError as error:
        return fail(settings.output_dir, scan.record(), [error])
    if not (
        settings.work_dir or result.exit_code == ExitCode.FAILED or not result.record.fingerprint
    ):
        shutil.rmtree(graph.folder, ignore_errors=True)
    return result


def _pool(settings: Settings, tasks: int) -> Pool:
    cpus = settings.nprocs or available_cpus()
    threads = min(settings.omp_nthreads or max(1, cpus // max(tasks, 1)), cpus)
    return Pool(cpus // threads, threads, settings.memory)


def _without_running(scan: Scan, settings: Settings) -> Result | None:
    """The result of a scan that has no plan, or whose results are already there."""
    errors = scan.problems.errors
    try:
        if scan.plan and (record := reuse(settings.output_dir, scan.name, plan_fingerprint(scan))):
            return Result(record, reused=True)
    except PetQuantError as error:
        errors = [error]
    return fail(settings.output_dir, scan.record(), errors) if errors else None


def run_scan(notify: Notify, scan: Scan, settings: Settings) -> Result:
    """One scan from start to end, in a local worker or a cluster job."""
    try:
        graph = init_scan_wf(scan=scan, settings=settings)
        with locked(graph.folder):
            # Another job may have done this scan while this one waited.
            if result := _without_running(scan, settings):
                return result
            graph.run(notify)
            return conclude(graph, scan, settings)
    except Exception as error:
        return fail(settings.output_dir, scan.record(), [explain(error, settings.work / scan.name)])


def _report(_: Notify, output_dir: Path, subject: str) -> Reported:
    try:
        from bids_petquant.reports.participant import write_participant_report

        with locked(output_dir / "logs" / f"sub-{subject}.html"):
            write_participant_report(output_dir, subject)
    except Exception as error:
        return Reported(subject, explain(error, output_dir / "logs" / f"sub-{subject}_report"))
    return Reported(subject, None)


def _death(code: int | None) -> PetQuantError:
    if code == -signal.SIGKILL:
        return PetQuantError(
            "its process was killed, most likely for lack of memory; allow the job more, or run "
            "fewer scans at once with --nprocs or --mem"
        )
    return PetQuantError(f"its process ended unexpectedly, with code {code}; run it again")


def _write_graph(scan: Scan, settings: Settings) -> None:
    """In Graphviz's language, which needs no Graphviz to write."""
    edges = init_scan_wf(scan=scan, settings=settings).edges
    lines = [f"  {source} -> {target};" for source, target in edges if target != PUBLISH]
    path = settings.output_dir / "logs" / f"{scan.name}_graph.dot"
    write_text(path, "\n".join(["digraph scan {", *lines, "}\n"]))
