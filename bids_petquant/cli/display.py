"""What the command tells its user: plans, problems and progress."""

import os
import sys
import time
from collections.abc import Iterator
from typing import Any, Self

from bids_petquant.core.errors import PetQuantError
from bids_petquant.core.models import MODELS
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.records import Record
from bids_petquant.planning.plan import Scan

_QUIET_SECONDS = 15  # in a log, the longest silence before the current step is named


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def describe_plan(scan: Scan) -> Iterator[str]:
    if not (plan := scan.plan):
        return
    frames = sum(len(run.start) for run in plan.pet.acquisitions)
    source = " + ".join(path.name for path in plan.pet.files)
    yield (
        f"{plan.tracer}, {frames} frames from {source}"
        + ", motion corrected" * plan.corrects_motion
    )
    origin = plan.labels.image.name if plan.labels.image else plan.labels.seg or "the table"
    route = f", registered by way of {plan.anatomy.t1w.name}" if plan.anatomy.t1w else ""
    yield f"{len(plan.labels.names)} regions from {origin}{route}"
    if plan.blood:
        yield f"blood from {' + '.join(path.name for path in plan.blood.files)}"
    for job in plan.jobs:
        model = MODELS[job.label]
        fields = job.settings | plan.asked(model.input)
        fields |= {"glucose": job.glucose.value} if job.glucose else {}
        shown = ", ".join(
            f"{key} {_shown(value)}"
            for key, value in fields.items()
            if value is not False and key != "motion_correction"
        )
        yield f"{job.label} on regions{' and voxels' * (plan.maps and model.voxels)}: {shown}"


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_shown, value))
    return (
        f"{value:g}" if isinstance(value, float) else "whole scan" if value is None else str(value)
    )


def tell_problems(scan: Scan, settings: Settings) -> Iterator[str]:
    skipped = scan.plan.skipped if scan.plan else {}
    errors = [str(error) for error in scan.problems.errors]
    for kind, text in _remarks(errors, scan.problems.warnings, skipped, settings):
        yield f"{kind}: {text}"


def _remarks(
    errors: list[str], warnings: list[str], skipped: dict[str, str], settings: Settings
) -> Iterator[tuple[str, str]]:
    """Each error and warning, with paths shortened to within their dataset."""
    reasons: dict[str, list[str]] = {}
    for label, reason in skipped.items():
        reasons.setdefault(reason, []).append(label)
    warnings = warnings + [f"{', '.join(labels)} skipped: {why}" for why, labels in reasons.items()]
    for kind, lines in (("error", errors), ("warning", warnings)):
        for line in lines:
            yield kind, line.replace(f"{settings.bids_dir}{os.sep}", "")


class Display:
    """A bar on a terminal; in a log, a line for each scan and for steps after a long silence."""

    def __init__(self, settings: Settings, scans: list[Scan]) -> None:
        self._settings, self._total, self._done = settings, len(scans), 0
        self._spoke = time.monotonic()
        self._bar: Any = None
        for scan in scans if settings.verbose else ():
            for line in describe_plan(scan):
                say(f"{scan.name}: {line}")

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            columns = (
                BarColumn(),
                MofNCompleteColumn(),
                TextColumn("{task.description}", markup=False),
            )
            # It is redrawn only on news: a refreshing thread would make forking unsafe.
            self._bar = Progress(
                *columns,
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task("", total=self._total)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def step(self, scan: str, step: str) -> None:
        line = f"{scan}: {step.replace('_', ' ')}"
        if self._bar:
            self._bar.update(self._task, description=line, refresh=True)
        if self._settings.verbose or not (
            self._bar or time.monotonic() - self._spoke < _QUIET_SECONDS
        ):
            self._say(line)

    def finished(self, record: Record, reused: bool, outdated: tuple[str, ...]) -> None:
        self._done += 1
        done = record.status == "done"
        remarks = _remarks(
            record.errors, record.warnings * done, record.skipped if done else {}, self._settings
        )
        for kind, text in remarks:
            self._say(f"{kind}: {record.scan}: {text}")
        if outdated:
            self._say(
                f"note: {record.scan}: removed the results of {', '.join(outdated)}, whose inputs "
                "have changed"
            )
        if done:
            how = "reused" if reused else "done"
            self._say(
                f"[{self._done}/{self._total}] {record.scan}: {how} ({', '.join(record.models)})"
            )
        if self._bar:
            self._bar.update(self._task, completed=self._done, refresh=True)

    def reported(self, subject: str, error: PetQuantError | None) -> None:
        if error:
            self._say(f"warning: sub-{subject}: no report: {error}")

    def _say(self, line: str) -> None:
        self._spoke = time.monotonic()
        if self._bar:
            self._bar.console.print(
                line, markup=False, highlight=False, emoji=False, soft_wrap=True
            )
        else:
            say(line)
