"""A scan in a few numbers."""

from markupsafe import Markup

from bids_petquant.kinetics.fit import Status
from bids_petquant.reports.page import EMPTY, facts, figure, number, unit
from bids_petquant.reports.participant.results import Results, read_sidecar
from bids_petquant.reports.tables import Column, table

_MAIN_REGIONS = 12


def scan_facts(results: Results) -> Markup:
    frames = results.curves.frames
    grid = results.mean_image.grid if results.find("petref.nii.gz") else None
    return facts(
        {
            "Tracer": results.record.tracer,
            "Frames": len(frames),
            "Time since injection": f"{frames.start[0]:.4g} to {frames.end[-1]:.4g} min",
            "Voxels": grid and " × ".join(map(number, grid.voxel_size)) + " mm",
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
            measure = f"{name} {unit(fit.model.unit(name))}"
            columns.append(Column(label, fit.values(name, regions), measure))
    caption = f"{which}. Each model's section has every region, with its errors and its fit."
    return figure(
        "Main results", caption, Markup('<div class="brief">{}</div>').format(table(columns))
    )


def voxel_counts(results: Results) -> Markup:
    """How the fits of each model's plain map ended."""
    maps = results.outcome_maps()
    counts = {label: read_sidecar(path)["VoxelCounts"] for label, path in maps.items()}
    if not counts:
        return EMPTY
    totals = [sum(own.values()) for own in counts.values()]
    columns = [Column("Model", list(counts)), Column("Voxels", totals)]
    for status in Status:
        shares = [100 * own[status.label] / sum(own.values()) for own in counts.values()]
        if any(shares):
            columns.append(Column(status.label, shares, "%"))
    caption = (
        "Voxels that are ok, on-bound or not-identifiable have a value; the others are NaN. "
        "Each model's desc-status image shows where they are."
    )
    return figure("How the voxels' fits ended", caption, table(columns))
