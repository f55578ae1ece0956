"""Puts the participant's report together: the verdict, then each scan's sections."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from bids_petquant.core.errors import MissingInputError
from bids_petquant.core.models import MODELS
from bids_petquant.dataset.records import Record, read_records
from bids_petquant.dataset.writing import write_text
from bids_petquant.reports.page import count, failures_in, guarded, join, notes, render
from bids_petquant.reports.participant import blood, fits, images, reference, stare, summary
from bids_petquant.reports.participant.methods import methods
from bids_petquant.reports.participant.results import Results

Figures = dict[str, Callable[[Results], Markup]]
"""Each figure by what to call it if it fails. One that does not apply to a scan draws nothing."""

_BEFORE_MODELS: dict[str, Figures] = {
    "At a glance": {"The scan's facts": summary.scan_facts, "The main results": summary.outcomes},
    "Motion": {"Head motion": images.motion},
    "Alignment": {"The labels": images.labels_on_pet, "The registration": images.registration},
    "Reference region": {
        "The reference region": images.reference_region,
        "The reference curve": reference.reference_curve,
        "The estimate of k2′": reference.k2prime,
    },
    "Input function": {"The input function": blood.input_function},
    "Vessels and rotations": {
        "The vessels": images.vessels,
        "The vessel curve": stare.anchor,
        "The rotations": stare.rotations,
    },
}
_AFTER_MODELS: dict[str, Figures] = {
    "Maps": {"The maps": images.maps, "The count of fitted voxels": summary.voxel_counts},
    "Methods": {"The methods": methods},
}
_KILLED = "the run was stopped while it wrote this scan's results; run it again"


class Section(NamedTuple):
    title: str
    content: Markup
    subtitle: str = ""


class ScanPage(NamedTuple):
    record: Record
    level: str
    """``ok``, ``warning`` or ``error``."""
    verdict: str
    notes: Markup
    sections: list[Section]


def write_participant_report(output_dir: Path, subject: str) -> Path:
    """Write ``sub-<subject>.html`` from what `output_dir` holds, failed scans included."""
    records = read_records(output_dir, subject)
    if not records:
        raise MissingInputError(
            f"holds no results for sub-{subject}; run the participant level first", output_dir
        )
    scans = [_scan_page(Results(output_dir, record)) for record in records]
    level, verdict = _overall(scans)
    page = render(
        "participant.html.j2", title=f"sub-{subject}", scans=scans, level=level, verdict=verdict
    )
    path = output_dir / f"sub-{subject}.html"
    write_text(path, page)
    return path


def _scan_page(results: Results) -> ScanPage:
    record = results.record
    if record.status != "done":
        # Files from an earlier run may still be there, but they no longer count.
        errors = record.errors if record.status == "failed" else [_KILLED]
        return ScanPage(record, "error", record.status.capitalize(), notes(errors, "error"), [])
    models = [
        Section(label, fits.model_section(results, label), MODELS[label].title)
        for label in record.models
    ]
    sections = [*_sections(results, _BEFORE_MODELS), *models, *_sections(results, _AFTER_MODELS)]
    warnings = record.warnings
    warnings += [f"{label} was skipped: {reason}" for label, reason in record.skipped.items()]
    if failures := sum(failures_in(section.content) for section in sections):
        warnings += [f"{count(failures, 'part')} of this report could not be drawn; see below"]
    verdict = f"Done, {count(len(warnings), 'warning')}" if warnings else "Done"
    level = "warning" if warnings else "ok"
    return ScanPage(record, level, verdict, notes(warnings, "warning"), sections)


def _sections(results: Results, layout: dict[str, Figures]) -> list[Section]:
    drawn = (
        Section(title, join(guarded(what, draw, results) for what, draw in figures.items()))
        for title, figures in layout.items()
    )
    return [section for section in drawn if section.content]


def _overall(scans: list[ScanPage]) -> tuple[str, str]:
    """The level and the words of the verdict on all scans."""
    levels = [scan.level for scan in scans]
    if failed := levels.count("error"):
        which = f"{failed} of {len(scans)} scans" if len(scans) > 1 else "The scan"
        return "error", f"{which} gave no results."
    done = f"All {len(scans)} scans were" if len(scans) > 1 else "The scan was"
    if "warning" in levels:
        return "warning", f"{done} quantified, with warnings: read them before using the results."
    return "ok", f"{done} quantified, with no warning."
