"""A scan in a few numbers."""

import numpy as np
from markupsafe import Markup

from bids_petquant.kinetics.fit import Status
from bids_petquant.reports.charts import Chart, Series, charts
from bids_petquant.reports.page import EMPTY, facts, figure, guarded, millimetres, unit
from bids_petquant.reports.participant.results import ACTIVITY, KBQ, TIME, Results, read_sidecar
from bids_petquant.reports.tables import Column, table

_MAIN_REGIONS = 12
_CURVES = 6
_FIRST_MINUTES = 6.0


def scan_facts(results: Results) -> Markup:
    frames = results.curves.frames
    grid = results.mean_image.grid if results.find("petref.nii.gz") else None
    return facts(
        {
            "Tracer": results.record.tracer,
            "Frames": len(frames),
            "Time since injection": f"{frames.start[0]:.4g} to {frames.end[-1]:.4g} min",
            "Voxels": grid and millimetres(grid.voxel_size),
            "Regions": len(results.regions) - len(results.merged),
            "Runs joined": len(results.record.raw_scans) if results.record.raw_scans[1:] else None,
        }
    )


def outcomes(results: Results) -> Markup:
    """Every model's outcome side by side, in the merged regions or else the highest."""
    regions = [name for name in results.highest if name in results.merged]
    which = "The merged regions" if regions else "The regions of highest uptake"
    regions = regions or results.highest[:_MAIN_REGIONS]
    columns = [Column("Region", regions)]
    for label in results.record.models:
        fit = results.regional(label)
        for name in (n for n in (fit.model.outcome, "CMRglc") if n in fit.table.header):
            measure = ", ".join(filter(None, (name, unit(fit.model.unit(name)))))
            columns.append(Column(label, fit.values(name, regions), measure))
    caption = f"{which}. Each model's section has every region, with its errors and its fit."
    both = table(columns) + guarded("The regional curves", _curves, results, regions)
    return figure("Main results", caption, Markup('<div class="glance">{}</div>').format(both))


def _curves(results: Results, regions: list[str]) -> Markup:
    """The curves of a few of `regions`, from the highest to the lowest."""
    frames, curves, _ = results.curves
    if len(frames) == 1:
        return EMPTY
    rows = np.unique(np.linspace(0, len(regions) - 1, _CURVES).round().astype(int))
    spans = {"The whole scan": np.ones(len(frames), bool)}
    if (early := frames.mid < _FIRST_MINUTES).sum() > 2 and not early.all():
        spans["The tracer's arrival"] = early
    panels = []
    for title, keep in spans.items():
        series = [
            Series(frames.mid[keep], curves[name][keep] / KBQ, name, "line", colour)
            for colour, name in enumerate(regions[row] for row in rows)
        ]
        panels.append(Chart(TIME, ACTIVITY, series, title, y_from_zero=True))
    return charts(*panels)


def voxel_counts(results: Results) -> Markup:
    """How the fits of each model's plain map ended."""
    maps = results.outcome_maps()
    counts = {label: read_sidecar(path)["VoxelCounts"] for label, path in maps.items()}
    if not counts:
        return EMPTY
    statuses = [s.label for s in Status if any(own[s.label] for own in counts.values())]
    fitted = [
        100 * sum(own[s.label] for s in Status if s < Status.NO_SIGNAL) / sum(own.values())
        for own in counts.values()
    ]
    columns = [Column("Model", list(counts)), Column("With a value", fitted, "%", 4)]
    columns += [Column(s, [own[s] for own in counts.values()], "voxels") for s in statuses]
    caption = (
        "Voxels that are ok, on-bound or not-identifiable have a value; the others are NaN. "
        "Each model's desc-status image shows where they are."
    )
    return figure("How the voxels' fits ended", caption, table(columns))
