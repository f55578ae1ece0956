"""The reference curve, and the fit that gave k2'."""

import numpy as np
from markupsafe import Markup

from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.charts import GREY, Chart, Rule, Series, charts
from bids_petquant.reports.page import EMPTY, facts, figure, listed, number
from bids_petquant.reports.participant.fits import fit_charts
from bids_petquant.reports.participant.results import ACTIVITY, KBQ, TIME, Results, read_curves

_COMPARED = 3


def reference_curve(results: Results) -> Markup:
    if not (path := results.find("tacs.tsv", label="ref")):
        return EMPTY
    frames, columns, sidecar = read_curves(path)
    reference, time = columns["reference"], frames.mid
    others = {name: results.curves.columns[name] for name in results.highest[:_COMPARED]}
    # Before the tracer arrives the ratio is noise.
    divisor = np.where(reference > 0.05 * reference.max(), reference, np.nan)

    def lines(scale: float | Array) -> list[Series]:
        return [
            Series(time, curve / scale, name, "line", colour)
            for colour, (name, curve) in zip((0, 2, 3), others.items(), strict=False)
        ]

    own = Series(time, reference / KBQ, "reference", colour=1)
    return figure(
        "The reference curve, beside the regions of highest uptake",
        f"The reference region is {results.describe(sidecar['ReferenceRegion'])}. Its curve "
        "should be smooth: its noise enters every region and every voxel.",
        charts(
            Chart(TIME, ACTIVITY, [*lines(KBQ), own], y_from_zero=True),
            Chart(TIME, "Ratio to the reference", lines(divisor), rules=[Rule("y", 1)]),
        ),
    )


def k2prime(results: Results) -> Markup:
    sidecars = map(results.model_sidecar, results.record.models)
    if not (sidecar := next((own for own in sidecars if "K2PrimeChoice" in own), None)):
        return EMPTY
    choice = sidecar["K2PrimeChoice"]
    if "Slices" in choice:
        points = Series(choice["Slices"], choice["SliceValues"], colour=GREY)
        mean = Rule("y", np.mean(choice["SliceValues"]), "mean")
        return figure(
            "k2′ by the LSC paper's recipe",
            "MRTM1 in the reference region's own voxels, where k2′ is not identifiable: the "
            "value follows t* and not the true rate. It is offered for comparison only.",
            charts(Chart("Slice", "Mean |k2′| (1/min)", [points], rules=[mean], y_from_zero=True)),
        )
    frames, columns, _ = read_curves(results.need("tacs.tsv", desc="highbinding"))
    estimate = f"{number(choice['Estimate'])} ± {number(choice['StandardError'], 2)} /min"
    caption = f"MRTM1 fitted to the pooled curve of {listed(choice['Regions'])}."
    if "Reason" in choice:
        caption += f" The estimate was not used: {choice['Reason']}."
    published = "Reason" in choice and choice["Method"] != "none"
    return figure(
        "The estimate of k2′",
        caption,
        facts(
            {
                "Estimate ± SE": estimate,
                "BPND of the pooled curve": choice["PooledBPND"],
                "Used instead": choice["Method"] if published else None,
            }
        ),
        charts(*fit_charts(frames, columns["measured"], columns["fitted"], [])),
    )
