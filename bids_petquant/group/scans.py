"""Every scan that the filters select, and how its participant-level run ended."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bids_petquant.core.settings import Settings
from bids_petquant.core.tracers import find_tracer
from bids_petquant.dataset.layout import index_scans, read_filters, select_scans
from bids_petquant.dataset.names import RAW_ENTITIES, Entities, format_entities, parse_name
from bids_petquant.dataset.records import Record, read_records

_EARLY_LABELS = ("baseline", "pre", "placebo", "control", "healthy", "hc")
"""Labels that others are compared with, wherever the alphabet puts them."""
_REPEATS = {"retest": "test0", "rescan": "scan0"}
"""Labels that follow the one which they repeat."""


@dataclass(frozen=True, eq=False)
class Scan:
    """One row of ``scans.tsv``."""

    name: str
    entities: Entities
    tracer: str | None
    status: str
    """``done``, ``failed`` or ``not run``."""
    reason: str = ""
    warnings: tuple[str, ...] = ()
    files: dict[str, list[Path]] = field(default_factory=dict)
    """The results that count, by part: a model's label, or an input that models share."""

    @property
    def subject(self) -> str:
        return self.entities["sub"]

    def find(self, ending: str, part: str | None = None) -> list[Path]:
        """The files of one part, or of all, whose names have this ending."""
        parts = self.files.values() if part is None else [self.files.get(part, [])]
        return [file for files in parts for file in files if file.name.endswith(ending)]


def find_scans(settings: Settings) -> tuple[list[Scan], list[str]]:
    """The selected scans in order of name, and warnings about results that belong to none."""
    wanted = read_filters(settings)["pet"]
    everything = index_scans(settings.bids_dir)
    selected = {scan.name: scan for scan in select_scans(settings, everything, wanted)}
    known = {scan.name for scan in everything}
    records = read_records(settings.output_dir)
    scans = [
        _recorded(record, settings)
        for record in records
        if selected.keys() & record.raw_scans and _wanted_correction(record, settings)
    ]
    recorded = {name for record in records for name in record.raw_scans}
    scans += [
        Scan(name, raw.entities, None, "not run", "the participant level has not run on it")
        for name, raw in selected.items()
        if name not in recorded
    ]
    gone = [record.scan for record in records if known.isdisjoint(record.raw_scans)]
    warning = f"Results are left out of scans that are not in the raw dataset: {some(gone)}."
    return sorted(scans, key=lambda scan: scan.name), [warning] if gone else []


def _wanted_correction(record: Record, settings: Settings) -> bool:
    """Whether ``--pvc-label`` selects the scan. One with no such label cannot be told by it."""
    label = record.entities.get("pvc")
    return label is None or not settings.pvc_label or label in settings.pvc_label


def _recorded(record: Record, settings: Settings) -> Scan:
    name = record.tracer or record.entities.get("trc")
    tracer = find_tracer(name).name if name else None
    files: dict[str, list[Path]] = {}
    for title in record.parts:
        files.setdefault(title.partition(" ")[0], []).extend(
            record.files(settings.output_dir, title)
        )
    lost = [file.name for part in files.values() for file in part if _lost(file)]
    if record.status == "failed":
        reason = " | ".join(line.removeprefix(f"{settings.bids_dir}/") for line in record.errors)
    elif record.status == "incomplete":
        reason = "its run was stopped while it wrote; run the participant level again"
    elif lost:
        reason = f"{lost[0]} is no longer there; run the participant level again"
    else:
        reason = " | ".join(f"no {model}: {why}" for model, why in record.skipped.items())
        warnings = tuple(record.warnings)
        return Scan(record.scan, record.entities, tracer, "done", reason, warnings, files)
    return Scan(record.scan, record.entities, tracer, "failed", reason)


def _lost(file: Path) -> bool:
    """Images may have been cleared away to save space; the regional tables are the results."""
    return parse_name(file).suffix == "kinpar" and not file.exists()


def conditions(scans: Sequence[Scan]) -> list[tuple[Entities, list[int]]]:
    """The positions of `scans`, split so that each part holds a participant at most once.

    Each part comes with the entities that define it: none if no participant has two scans.
    """
    keys = ["ses"] if _varies("ses", scans, within=("sub",)) else []
    others = {key for scan in scans for key in scan.entities} - {"sub", "ses"}
    ordered = [key for key in RAW_ENTITIES if key in others] + sorted(others - set(RAW_ENTITIES))
    keys += [key for key in ordered if _varies(key, scans, within=("sub", "ses"))]
    parts = defaultdict(list)
    for position, scan in enumerate(scans):
        parts[tuple(scan.entities.get(key, "") for key in keys)].append(position)
    return [
        ({key: label for key, label in zip(keys, labels, strict=True) if label}, parts[labels])
        for labels in sorted(parts, key=lambda labels: [level_order(x) for x in labels])
    ]


def condition_name(entities: Entities) -> str:
    return format_entities(entities) or "all"


def _varies(key: str, scans: Sequence[Scan], within: tuple[str, ...]) -> bool:
    labels = defaultdict(set)
    for scan in scans:
        labels[tuple(map(scan.entities.get, within))].add(scan.entities.get(key))
    return any(len(found) > 1 for found in labels.values())


def level_order(label: str) -> tuple[bool, list[tuple[str, int]], str]:
    """Sorts sessions and groups so that a difference is the later minus the earlier.

    >>> sorted(["retest", "day10", "test", "day2", "pre"], key=level_order)
    ['pre', 'day2', 'day10', 'test', 'retest']
    """
    key = _REPEATS.get(label.casefold(), label.casefold())
    pieces = re.findall(r"([^0-9]*)([0-9]{0,18})", key)
    natural = [(text, int(number or -1)) for text, number in pieces]
    return key not in _EARLY_LABELS, natural, label


def some(names: Iterable[str], limit: int = 5) -> str:
    """A list that fits in a message.

    >>> some("abcd", limit=2)
    'a, b and 2 more'
    """
    listed = list(dict.fromkeys(names))
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
