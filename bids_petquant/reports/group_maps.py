"""The group report's viewer of maps."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from bids_petquant.reports.group_figures import ALPHA, correction
from bids_petquant.reports.group_files import Result
from bids_petquant.reports.page import facts, figure
from bids_petquant.reports.viewer import Layer, map_viewer


def voxel_maps(maps: Sequence[Result]) -> Markup:
    """The mean, SD and test maps of one series."""
    order = ("mean", "sd", "thresholded", "t", "F", "effect")
    shown = [result for result in maps if result.fields["Statistic"] in order]
    shown.sort(
        key=lambda m: (
            "Contrast" in m.fields,
            m.path.name.split("_stat-")[0],
            order.index(m.fields["Statistic"]),
        )
    )
    first, means = shown[0].fields, [m.path for m in shown if m.fields["Statistic"] == "mean"]
    caption = "The mean and SD are of the voxels that more than half of the scans have."
    tests = {m.fields["Contrast"]: m.fields for m in shown if "Contrast" in m.fields}
    if tests:
        caption += (
            f" Significant means a p below {ALPHA} after control of "
            f"{correction(shown[-1].fields)}; the grey image behind is the mean."
        )
    summary = {name: _finding(fields) for name, fields in tests.items()}
    background = means[0] if tests and means else None
    viewer = map_viewer([_layer(result) for result in shown], background=background)
    return figure(f"{first['Parameter']} at each voxel", caption, facts(summary), viewer)


def _finding(fields: dict[str, Any]) -> str:
    found = f"{fields['VoxelsSignificant']:,} of {fields['VoxelsTested']:,} voxels significant"
    peak = ", ".join(f"{mm:.0f}" for mm in fields.get("Peak", ()))
    return f"{found}; peak at {peak} mm" if peak else found


def _layer(result: Result) -> Layer:
    fields, statistic = result.fields, result.fields["Statistic"]
    if "Contrast" not in fields:
        of = f"{len(fields['Scans'])} scans{(', ' + fields['Condition']).removesuffix(', all')}"
        name = f"{'Mean' if statistic == 'mean' else 'SD'} of {of}"
        return Layer(name, result.path, fields["Parameter"], result.unit, scale=statistic)
    test = fields["Test"]
    what = f"{test} where significant" if statistic == "thresholded" else statistic
    quantity = f"Effect on {fields['Parameter']}" if statistic == "effect" else test
    return Layer(f"{fields['Contrast']}, {what}", result.path, quantity, result.unit, test == "t")
