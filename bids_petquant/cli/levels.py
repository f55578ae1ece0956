"""What each level does, and the exit code that it ends with."""

import os
import time
from collections.abc import Iterable

from bids_petquant.cli.display import Display, describe_plan, say, tell_problems
from bids_petquant.core.errors import ExitCode, MissingInputError
from bids_petquant.core.resources import available_cpus
from bids_petquant.core.settings import Settings
from bids_petquant.core.threads import set_thread_count
from bids_petquant.dataset.description import check_destinations, write_description
from bids_petquant.dataset.records import read_records
from bids_petquant.dataset.writing import write_text
from bids_petquant.planning.config import replay_config
from bids_petquant.planning.scans import plan_scans


def run(settings: Settings) -> ExitCode:
    check_destinations(settings.links, settings.output_dir, settings.work)
    set_thread_count(settings.nprocs or available_cpus())
    if settings.check:
        return _check(settings)
    if settings.level == "group":
        from bids_petquant.workflows.group import run_group

        run_group(settings, say)
        _write_replay(settings)
        return ExitCode.OK
    return _reports(settings) if settings.reports_only else _participants(settings)


def overall(codes: Iterable[ExitCode]) -> ExitCode:
    """0 if all scans succeeded, 1 if only some did, and otherwise the code of their failure."""
    found = list(codes)
    if ExitCode.OK in found:
        return ExitCode.FAILED if any(found) else ExitCode.OK
    return ExitCode.BAD_DATA if ExitCode.BAD_DATA in found else found[0]


def _check(settings: Settings) -> ExitCode:
    scans = plan_scans(settings)
    for scan in scans:
        print(f"{scan.name}: {'ready' if scan.plan else 'cannot run'}")
        for line in (*describe_plan(scan), *tell_problems(scan, settings)):
            print(f"  {line}")
    print(f"{sum(bool(scan.plan) for scan in scans)} of {len(scans)} scans can run")
    errors = (scan.problems.errors for scan in scans)
    return overall(found[0].exit_code if found else ExitCode.OK for found in errors)


def _participants(settings: Settings) -> ExitCode:
    scans = plan_scans(settings)
    from bids_petquant.workflows.participant import Progress, Reported, run_participants

    if settings.use_plugin:
        from bids_petquant.workflows.plugins import read_plugin

        read_plugin(settings.use_plugin)
    write_description(settings.output_dir, settings.links)
    _write_replay(settings)
    codes = []
    with Display(settings, scans) as display:
        for event in run_participants(settings, scans):
            if isinstance(event, Progress):
                display.step(event.scan, event.step)
            elif isinstance(event, Reported):
                display.reported(event.subject, event.error)
            else:
                display.finished(event.record, event.reused, event.outdated)
                codes.append(event.exit_code)
    if len(scans) > 1 or not any(codes):
        say(f"{codes.count(ExitCode.OK)} of {len(scans)} scans done, in {settings.output_dir}")
    return overall(codes)


def _reports(settings: Settings) -> ExitCode:
    from bids_petquant.workflows.participant import redraw_reports

    known = dict.fromkeys(record.entities["sub"] for record in read_records(settings.output_dir))
    subjects = list(settings.participant_label or known)
    if not subjects or set(subjects) - set(known):
        raise MissingInputError(
            "has no results to report; run without --reports-only", settings.output_dir
        )
    codes = []
    for subject, error in redraw_reports(settings, subjects):
        say(f"error: sub-{subject}: {error}" if error else f"sub-{subject}.html: redrawn")
        codes.append(error.exit_code if error else ExitCode.OK)
    return overall(codes)


def _write_replay(settings: Settings) -> None:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}_config.toml"
    write_text(settings.output_dir / "logs" / name, replay_config(settings))
