"""One model's section: its settings, each region's fit, and the regional table."""

from typing import Any

import numpy as np
from markupsafe import Markup

from bids_petquant.core.anatomy import FIRST_MERGED_INDEX
from bids_petquant.core.models import UNITS
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.reports.charts import GREY, Chart, Rule, Series, charts
from bids_petquant.reports.page import EMPTY, facts, figure, guarded, join, notes, number, unit
from bids_petquant.reports.participant.plots import straight_line_plot
from bids_petquant.reports.participant.results import ACTIVITY, KBQ, TIME, Results, read_curves
from bids_petquant.reports.tables import Column, table

_MOST_POINTS = 30_000
"""Of regions times frames times models. Each takes about 30 bytes of the page."""
_CHOICES = {"tstar": "t*", "k2prime": "k2′"}


def model_section(results: Results, label: str) -> Markup:
    parts = {"settings": _settings, "fits": _fits, "table": _table, "choice of t*": _t_star}
    return join(guarded(f"{label}'s {what}", draw, results, label) for what, draw in parts.items())


def fit_charts(frames: Frames, measured: Array, fitted: Array, rules: list[Rule]) -> list[Chart]:
    """Curves of shape ``(..., n_frames)`` with their fits, and the residuals."""
    time = frames.mid
    used = np.isfinite(fitted).reshape(-1, len(time)).any(axis=0)
    level = np.average(measured[..., used], axis=-1, weights=frames.duration[used])
    residuals = 100 * (measured - fitted)[..., used] / np.abs(level)[..., None]
    series = [
        Series(time[~used], measured[..., ~used] / KBQ, "not fitted", "open", GREY),
        Series(time[used], measured[..., used] / KBQ, "measured"),
        Series(time[used], fitted[..., used] / KBQ, "model", "line", 1),
    ]
    errors = [Series(time[used], residuals)]
    return [
        Chart(TIME, ACTIVITY, series, "Curve and fit", rules, y_from_zero=True),
        Chart(TIME, "Measured − model (% of mean)", errors, "Residuals", [Rule("y", 0)]),
    ]


def _settings(results: Results, label: str) -> Markup:
    sidecar = results.model_sidecar(label)

    def shown(key: str, suffix: str = "") -> str | None:
        return None if sidecar.get(key) is None else f"{sidecar[key]:.3g}{suffix}"

    window, weights = sidecar.get("Window"), sidecar.get("Weights")
    chosen = ", from the data" if "TStarChoice" in sidecar else ""
    return facts(
        {
            "Frames fitted": f"{len(sidecar['FramesUsed'])} of {len(results.curves.frames)}",
            "t*": shown("TStar", f" min{chosen}") if sidecar.get("TStar") else None,
            "Window": window and f"{window[0]:.4g} to {window[1]:.4g} min",
            "k2′": shown("K2Prime", " /min"),
            "Regression": sidecar.get("Regression"),
            "Weights": weights if isinstance(weights, str) else None,
            "vB": "fitted" if sidecar.get("BloodVolumeFitted") else shown("BloodVolumeFraction"),
            "Plasma over blood": shown("PlasmaToBloodRatio"),
            "Plasma glucose": shown("PlasmaGlucose", " mmol/L"),
            "Lumped constant": shown("LumpedConstant"),
        }
    )


def _fits(results: Results, label: str) -> Markup:
    frames, curves, _ = results.curves
    if len(frames) == 1:
        return EMPTY
    fit = results.regional(label)
    room = max(_MOST_POINTS // (len(frames) * len(results.record.models)), 1)
    wanted = set(results.highest[:room])
    regions = [name for name in results.regions if name in wanted]
    models = read_curves(results.need("tacs.tsv", desc="fitted", model=label)).columns
    measured, fitted = (np.array([own[name] for name in regions]) for own in (curves, models))
    rules = [Rule("x", fit.sidecar["TStar"], "t*")] if fit.sidecar.get("TStar") else []
    panels = fit_charts(frames, measured, fitted, rules)
    caption = "Choose a region here, or click it in the table. Residuals should scatter about zero."
    if "PlotIntegral" in fit.sidecar:
        given = np.isin(results.curves.sidecar["FrameNumbers"], fit.sidecar["FrameNumbers"])
        panels.insert(1, straight_line_plot(fit, frames[given], measured[:, given], regions))
        caption += " The plot should be straight from t* on."
    if len(regions) < len(curves):
        caption += f" To keep this page small, only the {len(regions)} highest regions are drawn."
    chosen = regions.index(results.highest[0])
    return figure("Regional fits", caption, charts(*panels, choices=regions, chosen=chosen))


def _table(results: Results, label: str) -> Markup:
    fit = results.regional(label)
    header, model = fit.table.header, fit.model
    # The numbers are shown even if the curves, which give the order, cannot be read.
    merged = fit.values("index", fit.names) >= FIRST_MERGED_INDEX
    regions = [fit.names[row] for row in np.argsort(~merged, kind="stable")]
    columns = [Column("Region", regions)]
    for name in (name for name in header if name in UNITS):
        columns.append(Column(name, fit.values(name, regions), unit(model.unit(name))))
        if f"{name}-se" in header:
            columns.append(Column("SE", fit.values(f"{name}-se", regions), "%", 2))
    caption = "SE is the standard error of the column to its left."
    for key, choice in _CHOICES.items():
        changes = [fit.values(n, regions) for n in header if "-change" in n and key in n]
        if changes:
            largest = np.fmax.reduce(np.abs(changes))
            columns.append(Column(f"Δ {model.outcome}", largest, f"with {choice}", 2))
    if record := fit.sidecar.get("Sensitivity"):
        caption += f" Δ is the largest change with {_alternatives(record)}."
    for name, title, units in (("misfit", "Misfit", "%"), ("AIC", "AIC", "")):
        if name in header:
            columns.append(Column(title, fit.values(name, regions), units))
    by_name = dict(zip(fit.names, fit.text("status"), strict=True))
    status = [by_name[name] for name in regions]
    flagged = [word != "ok" for word in status]
    if any(flagged):
        caption += f" Tinted rows ({sum(flagged)} of {len(regions)}) did not end as ok."
    caption += f" The full values are in {fit.table.path.name}."
    return figure("Regional values", caption, table([*columns, Column("Status", status)], flagged))


def _alternatives(record: dict[str, Any]) -> str:
    """The other values of t* and k2' that the sidecar's ``Sensitivity`` tried, in words."""
    phrases = []
    for ending, words in (("TStar", "t* at {} min"), ("K2Prime", "k2′ at {} /min")):
        if tried := [number(own["Value"]) for key, own in record.items() if key.endswith(ending)]:
            phrases.append(words.format(" or ".join(tried)))
    return ", and with ".join(phrases)


def _t_star(results: Results, label: str) -> Markup:
    sidecar = results.model_sidecar(label)
    if not (choice := sidecar.get("TStarChoice")):
        return EMPTY
    pools = {"HighestRegions": "highest regions", "AllRegions": "all regions"}
    series = []
    for colour, (key, name) in enumerate(pools.items()):
        values = np.array(choice[key], float)
        change = 100 * (values / values[choice["Tried"].index(sidecar["TStar"])] - 1)
        series.append(Series(choice["Tried"], change, name, "points", colour))
        series.append(Series(choice["Tried"], change, "", "line", colour))
    rules = [Rule("x", sidecar["TStar"], "chosen"), Rule("y", 0)]
    unstable = "No t* met this rule, so the latest was taken: the outcome may still be drifting."
    return figure(
        "The choice of t*",
        f"t* is the {choice['Method']}.",
        charts(Chart("t* (min)", "Change in the estimate (%)", series, rules=rules)),
        EMPTY if choice["Stable"] else notes([unstable], "warning"),
    )
