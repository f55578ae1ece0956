"""The tables that gather the scans' results: scans, fits, and the long and wide forms."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant.core.models import MODELS
from bids_petquant.dataset.text import FORMULA
from bids_petquant.group import moments
from bids_petquant.group.covariates import ENTITY_COLUMNS, as_number
from bids_petquant.group.folder import stacked, write_result
from bids_petquant.group.motion import MAX_MOTION
from bids_petquant.group.quality import assess_fits
from bids_petquant.group.regional import Analysis
from bids_petquant.group.scans import Scan, condition_name, conditions, some
from bids_petquant.group.study import Study


def write_tables(study: Study, stage: Path) -> list[str]:
    """Write the tables to `stage`, and return warnings."""
    flags, warnings = _write_fits(study, stage)
    warnings += _write_scans(study, flags, stage)
    for model in dict.fromkeys(analysis.kind.model for analysis in study.analyses):
        _write_long(study, model, stage)
    for analysis in study.analyses:
        for measure in analysis.measures:
            _write_wide(study, analysis, measure, stage)
            _write_summary(analysis, measure, stage)
        if vague := int(analysis.vague.sum()):
            warnings.append(
                f"{analysis.kind.title}: values that the data do not determine (not-identifiable) "
                f"are in the long table only: {vague} of {analysis.present.sum()}."
            )
    return warnings


def _identifiers(study: Study, scans: Sequence[Scan]) -> dict[str, list[Any]]:
    """The columns that say which scan a row is about."""
    used = {key for scan in study.scans for key in scan.entities} | {"ses"}
    entities = {
        title: [scan.entities.get(key) for scan in scans]
        for title, key in ENTITY_COLUMNS.items()
        if key in used
    }
    return {
        "scan": [scan.name for scan in scans],
        "participant_id": [f"sub-{scan.subject}" for scan in scans],
        **entities,
        "tracer": [scan.tracer for scan in scans],
    }


def _covariates(study: Study, scans: Sequence[Scan], taken: Collection[str]) -> dict[str, Any]:
    """The joined columns. One whose name is `taken` becomes ``covariate_<name>``."""
    return {
        _free(title, "covariate_", taken): [_signed(cells.get(scan.name)) for scan in scans]
        for title, (cells, _) in study.covariates.items()
    }


def _free(title: str, prefix: str, taken: Collection[str]) -> str:
    return _free(prefix + title, prefix, taken) if title in taken else title


def _signed(cell: str | None) -> str | float | None:
    """A cell as it was, except that a number with a sign must not be taken for a formula."""
    number = as_number(cell) if cell and FORMULA.match(cell) else None
    return cell if number is None else number


def _write_fits(study: Study, stage: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Return the flags of each scan, and warnings."""
    flags: dict[str, list[str]] = defaultdict(list)
    warnings, blocks = [], []
    for analysis in study.analyses:
        fits, kind = assess_fits(analysis), analysis.kind
        own = {"model": kind.model, "seg": kind.seg, "pvc": kind.pvc}
        blocks.append(_identifiers(study, analysis.scans) | own | fits)
        for scan, raised in zip(analysis.scans, fits["flags"], strict=True):
            flags[scan.name] += raised.split(", ") if raised else []
        unlike = zip(analysis.scans, fits["settings_differ"], strict=True)
        if names := [f"{scan.name} ({how})" for scan, how in unlike if how]:
            warnings.append(
                f"{kind.title}: fitted with other settings than the rest: {some(names)}."
            )
    if blocks:
        fields = {
            "Description": "The quality of each model's fit to each scan",
            "Units": {"misfit": "%", "k2prime": "1/min", "level": "unitless"},
        }
        write_result(stage / "fits.tsv", stacked(blocks), fields)
    return flags, warnings


def _write_scans(study: Study, flags: Mapping[str, list[str]], stage: Path) -> list[str]:
    scans, motion = study.scans, study.motion
    raised = [
        ", ".join(dict.fromkeys(["motion"] * (moved > MAX_MOTION) + flags.get(scan.name, [])))
        for scan, moved in zip(scans, motion, strict=True)
    ]
    columns: dict[str, Any] = _identifiers(study, scans) | {
        "status": [scan.status for scan in scans],
        "reason": [scan.reason for scan in scans],
        "models": [", ".join(model for model in MODELS if model in scan.files) for scan in scans],
        "motion": motion,
        "flags": raised,
        "warnings": [" | ".join(scan.warnings) for scan in scans],
    }
    fields = {"Description": "Every scan, and how its run ended", "Units": {"motion": "mm"}}
    write_result(stage / "scans.tsv", columns | _covariates(study, scans, columns), fields)
    names = [f"{scan.name} ({why})" for scan, why in zip(scans, raised, strict=True) if why]
    return [f"Flagged as outliers, and still included: {some(names)}."] if names else []


def _write_long(study: Study, model: str, stage: Path) -> None:
    analyses = [analysis for analysis in study.analyses if analysis.kind.model == model]
    results = dict.fromkeys(title for analysis in analyses for title in analysis.columns)
    blocks = []
    units: dict[str, str] = {}
    for analysis in analyses:
        rows, _ = np.nonzero(analysis.present)
        identifiers = _identifiers(study, analysis.scans)
        own = {"seg": analysis.kind.seg, "pvc": analysis.kind.pvc}
        covariates = _covariates(study, analysis.scans, {*identifiers, *own, *results})
        blocks.append(
            {title: np.array(cells, object)[rows] for title, cells in identifiers.items()}
            | own
            | dict.fromkeys(results)
            | {title: cells[analysis.present] for title, cells in analysis.columns.items()}
            | {title: np.array(cells, object)[rows] for title, cells in covariates.items()}
        )
        for sidecar in analysis.sidecars:
            units |= sidecar.get("Units", {})
    fields = {"Description": "A row for each scan and region", "ModelName": model, "Units": units}
    write_result(stage / f"model-{model}_kinpar.tsv", stacked(blocks), fields)


def _write_wide(study: Study, analysis: Analysis, measure: str, stage: Path) -> None:
    columns: dict[str, Any] = _identifiers(study, analysis.scans)
    parts = {row: name for name, rows in conditions(analysis.scans) for row in rows}
    columns["condition"] = [condition_name(parts[row]) for row in range(len(analysis.scans))]
    titles = [_free(name, "region_", columns) for name in analysis.regions]
    columns |= _covariates(study, analysis.scans, {*columns, *titles})
    columns |= zip(titles, analysis.values(measure).T.tolist(), strict=True)
    fields = {
        "Description": "A row for each scan, and a column for each region",
        **analysis.kind.fields(measure),
        "Regions": dict(zip(analysis.regions, titles, strict=True)),
    }
    write_result(stage / f"{analysis.kind.stem(measure)}_wide.tsv", columns, fields)


def _write_summary(analysis: Analysis, measure: str, stage: Path) -> None:
    blocks = []
    for entities, rows in conditions(analysis.scans):
        values = analysis.values(measure)[rows]
        blocks.append(
            {
                "condition": condition_name(entities),
                "name": analysis.regions,
                "n": moments.count(values),
                "mean": moments.mean(values),
                "sd": moments.sd(values),
                "median": moments.median(values),
                "min": np.fmin.reduce(values),
                "max": np.fmax.reduce(values),
            }
        )
    fields = {"Description": "Each region, over the scans of each condition"}
    path = stage / f"{analysis.kind.stem(measure)}_summary.tsv"
    write_result(path, stacked(blocks), fields | analysis.kind.fields(measure))
