"""The group report's figures of regional values, and of the linear model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.charts import GREY, Chart, Rule, Series, charts
from bids_petquant.reports.group_files import MOST_REGIONS, Result
from bids_petquant.reports.page import facts, figure, join, number
from bids_petquant.reports.tables import Column, table

ALPHA = 0.05
_MOST_POINTS = 5000
"""In one chart. More would hide each other, and slow the page."""
_MOST_VARIABLES = 4


def points(
    x: Array, y: Array, regions: Sequence[str], scans: Sequence[str], **style: Any
) -> Series:
    """The finite points of ``(n_regions, n_scans)`` arrays; a random sample if there are many."""
    found = np.argwhere(np.isfinite(x + y))
    if len(found) > _MOST_POINTS:
        sampled = f"({_MOST_POINTS:,} of {len(found):,} points, drawn at random)"
        style["label"] = f"{style.get('label', '')} {sampled}".strip()
        found = np.random.default_rng(0).choice(found, _MOST_POINTS, replace=False)
    names = [f"{scans[scan]}, {regions[region]}" for region, scan in found]
    return Series(x[*found.T], y[*found.T], names=names, **style)


def fold(title: str, *contents: Markup) -> Markup:
    """A block that the reader opens."""
    return Markup("<details><summary>{}</summary>{}</details>").format(title, join(contents))


def filled(columns: Sequence[Column]) -> list[Column]:
    """Without the columns that have nothing in them."""
    return [c for c in columns if any(number(cell) not in ("", "n/a") for cell in c.values)]


def _spread(count: int, width: float) -> Array:
    """Offsets that keep the points of one category apart."""
    return ((np.arange(count) * 0.618 + 0.5) % 1 - 0.5) * width * (1 - 1 / max(count, 1))


def regional_values(summary: Result, wide: Result) -> Markup:
    """Each scan's value in the main regions, and a table of all regions."""
    shown, scans, condition = wide.main_regions, wide.text("scan"), wide.text("condition")
    names = [wide.regions[i] for i in shown]
    parts = list(dict.fromkeys(summary.text("condition")))
    series = []
    for i, part in enumerate(parts):
        own = condition == part
        offset = 0.7 * ((i + 0.5) / len(parts) - 0.5) + _spread(own.sum(), 0.4 / len(parts))
        x, y = np.arange(len(shown))[:, None] + offset, wide.values[shown][:, own]
        label = part if 1 < len(parts) <= GREY else ""
        series.append(points(x, y, names, scans[own].tolist(), label=label, colour=i % GREY))
    chart = Chart("", wide.quantity, series, categories=names, wide=True)
    titles = {"mean": "Mean", "sd": "SD", "median": "Median", "min": "Lowest", "max": "Highest"}
    rows = np.arange(len(summary.table.rows)).reshape(len(parts), -1).T.ravel()
    columns = [
        Column("Region", summary.text("name")[rows]),
        *([Column("Condition", summary.text("condition")[rows])] if len(parts) > 1 else []),
        Column("Scans", summary.counts("n")[rows]),
        *(Column(title, summary.numbers(key)[rows], wide.unit) for key, title in titles.items()),
    ]
    caption = "Each point is one scan; rest the pointer on it for its name."
    listed = fold(f"All {len(wide.regions)} regions", table(filled(columns)))
    return figure(f"{wide.fields['Parameter']} by region", caption, charts(chart)) + listed


def linear_model(stats: Result, wide: Result) -> Markup:
    """Each contrast's effects, then the values against each variable."""
    blocks = [_contrast(stats, contrast, wide.brain) for contrast in stats.fields["Contrasts"]]
    used = np.isin(wide.text("scan"), [s for c in stats.fields["Contrasts"] for s in c["Scans"]])
    variables = list(stats.fields["Levels"].items())[:_MOST_VARIABLES]
    panels = [_against(wide, used, name, levels) for name, levels in variables]
    p = stats.numbers("p")[: len(wide.regions)]
    first = np.where(wide.brain & np.isfinite(p), p, 2).argmin()
    caption = "The values that entered the model, not adjusted for its other terms."
    chooser = charts(*panels, choices=wide.regions, chosen=int(first))
    return join([*blocks, figure("The data behind the model", caption, chooser)])


def _against(wide: Result, used: Array, name: str, levels: list[str]) -> Chart:
    renamed = name in (*wide.regions, "scan", "tracer", "condition")
    cells = wide.text(f"covariate_{name}" if renamed else name)[used]
    if levels:
        x = np.array([levels.index(c) if c in levels else np.nan for c in cells], float)
        x += _spread(len(x), 0.3)
    else:
        x = cells.astype(float)
    series = Series(x, wide.values[:, used], names=wide.text("scan")[used].tolist())
    return Chart(name, wide.quantity, [series], categories=levels)


def correction(fields: dict[str, Any]) -> str:
    """What the corrected p controls."""
    if fields["Correction"] == "fdr":
        return "the false discovery rate"
    return f"the family-wise error, by {fields['Permutations']:,} permutations"


def _contrast(stats: Result, contrast: dict[str, Any], brain: Array) -> Markup:
    rows = np.flatnonzero(stats.text("contrast") == contrast["Contrast"])
    order = np.argsort(stats.numbers("p")[rows], kind="stable")
    rows = rows[order]
    test, parameter = contrast["Test"], stats.fields["Parameter"]
    keys = ("effect", "ci_low", "ci_high", test, "p", "p_corrected")
    effect, low, high, statistic, p, corrected = (stats.numbers(key)[rows] for key in keys)
    names, found = stats.text("name")[rows], corrected < ALPHA
    shown = np.flatnonzero(np.isfinite(p) & brain[order])[:MOST_REGIONS]
    y = effect if test == "t" else statistic
    series = [
        Series(
            np.searchsorted(shown, at),
            y[at],
            label,
            "points",
            colour,
            names[at].tolist(),
            low[at],
            high[at],
        )
        for at, label, colour in (
            (shown[found[shown]], f"corrected p < {ALPHA}", 1),
            (shown[~found[shown]], "not significant", GREY),
        )
        if len(at)
    ]
    axis = f"Effect on {stats.quantity}" if test == "t" else "F"
    chart = Chart("", axis, series, "", [Rule("y", 0)], names[shown].tolist(), wide=True)
    sizes = [Column("Effect", effect), Column("95% from", low), Column("95% to", high)]
    columns = [
        Column("Region", names),
        *(column._replace(unit=stats.unit) for column in sizes),
        Column(test, statistic),
        Column("df", stats.counts("df")[rows]),
        Column("p", p, digits=2),
        Column("Corrected p", corrected, digits=2),
    ]
    summary = {
        "Model": f"{parameter} ~ {stats.fields['Formula']}",
        "Compared": contrast["Comparison"],
        "Participants": contrast["Participants"],
        "Significant regions": f"{found.sum()} of {np.isfinite(p).sum()}",
    }
    bars = ", with 95% confidence intervals (uncorrected)" if test == "t" else ""
    caption = (
        f"The brain regions with the smallest p{bars}. The corrected p controls "
        f"{correction(stats.fields)} over all of this contrast's regions."
    )
    listed = fold(f"All {len(names)} regions", table(filled(columns), flagged=found))
    return figure(contrast["Contrast"], caption, facts(summary), charts(chart)) + listed
