"""The arterial input function, with the samples behind it."""

from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from bids_petquant.dataset.text import read_table
from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.charts import Chart, Rule, Series, charts
from bids_petquant.reports.page import EMPTY, facts, figure
from bids_petquant.reports.participant.results import ACTIVITY, KBQ, TIME, Results, read_sidecar

WHOLE_BLOOD = "whole_blood_radioactivity"
_ACTIVITIES = {WHOLE_BLOOD: "whole blood", "plasma_radioactivity": "plasma", "AIF": "parent plasma"}
_RATIOS = {
    "metabolite_parent_fraction": "Parent fraction",
    "plasma_to_blood_ratio": "Plasma over whole blood",
}
_MOST_POINTS = 600  # an autosampler can give one a second for an hour


def read_blood(path: Path | None) -> dict[str, tuple[Array, Array]]:
    """Each column's minutes since injection and values, without gaps and thinned for a chart."""
    if not path:
        return {}
    table = read_table(path)
    time = (table.numbers(table.require("time")) - read_sidecar(path)["InjectionStart"]) / 60
    columns = {}
    for name in {*_ACTIVITIES, *_RATIOS}.intersection(table.header):
        values = table.numbers(table.require(name))
        rows = np.flatnonzero(np.isfinite(values))
        if len(rows) > _MOST_POINTS:
            # One for each step of the root of time keeps the peak, and every late manual sample.
            root = np.sqrt(np.maximum(time[rows], 0))
            rows = rows[np.unique((_MOST_POINTS * root / root[-1]).round(), return_index=True)[1]]
        columns[name] = time[rows], values[rows]
    return columns


def input_function(results: Results) -> Markup:
    if not (path := results.find("inputfunction.tsv")):
        return EMPTY
    curves, samples = read_blood(path), read_blood(results.find("samples.tsv"))
    sidecar, end = read_sidecar(path), results.curves.frames.end[-1]
    info = sidecar["InputFunction"]

    def drawn(name: str, label: str, colour: int, scale: float, *span: float) -> list[Series]:
        series = []
        looks = (Series([], [], "", "open", colour), Series([], [], label, "line", colour))
        for source, look in zip((samples, curves), looks, strict=True):
            if name in source:
                time, values = source[name]
                keep = (time >= span[0]) & (time <= span[1])
                series.append(look._replace(x=time[keep], y=values[keep] / scale))
        return series

    def activities(*span: float) -> list[Series]:
        hidden = {WHOLE_BLOOD} if not info["WholeBloodMeasured"] else set()
        if info.get("ParentFractionModel") == "none":
            hidden.add("plasma_radioactivity")
        return [
            series
            for colour, (name, label) in zip((1, 2, 0), _ACTIVITIES.items(), strict=True)
            if name not in hidden
            for series in drawn(name, label, colour, KBQ, *span)
        ]

    time, plasma = curves["AIF"]
    split = min(time[plasma.argmax()] + max(2.0, time[plasma.argmax()]), end / 2)
    last = info.get("LastSample", np.inf)
    rules = [Rule("x", last, "last sample")] if split < last < 0.95 * end else []
    panels = [
        Chart(TIME, ACTIVITY, activities(0, split), "The peak", y_from_zero=True),
        Chart(TIME, ACTIVITY, activities(split, np.inf), "The tail", rules, y_from_zero=True),
    ]
    ratios = [
        Chart(TIME, title, drawn(name, "", 0, 1, 0, np.inf), y_from_zero=True)
        for name, title in _RATIOS.items()
        if name in samples and len(samples[name][0])
    ]
    return figure(
        "Arterial blood",
        "Circles are samples, decay-corrected to injection; lines are the curves drawn through "
        "them, before the delay. The models take parent plasma, so its line should follow its "
        "samples, above all in the tail.",
        _blood_facts(sidecar),
        charts(*panels, *ratios),
    )


def _blood_facts(sidecar: dict[str, Any]) -> Markup:
    info = sidecar["InputFunction"]
    delay = {
        "Delay": f"{sidecar['Delay']:.1f} s, {'fitted' if sidecar['DelayFitted'] else 'fixed'}"
    }
    if "PlasmaCurve" not in info:
        return facts({"Input function": "given, ready to use"} | delay)
    calibrated = info["AutosamplerCalibrationSamples"]
    return facts(
        {
            "Autosampler samples": info["AutosamplerSamples"] or None,
            "Manual samples": info["ManualSamples"] or None,
            "Autosampler scaled by": info["AutosamplerCalibration"] if calibrated else None,
            "Plasma curve": info["PlasmaCurve"]["Model"],
            "Parent fraction": info["ParentFractionModel"],
            "Area extrapolated": f"{info['ExtrapolatedAreaFraction']:.1%}",
        }
        | delay
    )
