"""The group report's comparisons: of two sessions, and of two models."""

import numpy as np
from markupsafe import Markup

from bids_petquant.kinetics.fit import Array
from bids_petquant.reports.charts import GREY, Chart, Rule, Series, charts
from bids_petquant.reports.group_figures import ALPHA, filled, fold, points
from bids_petquant.reports.group_files import Result
from bids_petquant.reports.page import facts, figure, join, number
from bids_petquant.reports.tables import Column, table


def _line(x: Array, slope: float = 1, intercept: float = 0) -> tuple[Array, Array]:
    ends = np.array([np.fmin.reduce(x, None), np.fmax.reduce(x, None)])
    return ends, intercept + slope * ends


def _identity(x: Array) -> Series:
    return Series(*_line(x), "identity", "dashed", GREY)


def _median(column: Column, counted: Array, form: str) -> str | None:
    known = np.asarray(column.values)[counted & np.isfinite(column.values)]
    return form.format(np.median(known)) if known.size else None


def sessions(retest: Result, wide: Result) -> Markup:
    """Each pair of sessions."""
    pairs = dict.fromkeys(zip(retest.text("first"), retest.text("second"), strict=True))
    return join(_pair(retest, wide, first, second) for first, second in pairs)


def _pair(retest: Result, wide: Result, first: str, second: str) -> Markup:
    order = np.array([*dict.fromkeys([*wide.main_regions, *range(len(wide.regions))])])
    rows = np.flatnonzero((retest.text("first") == first) & (retest.text("second") == second))[
        order
    ]
    condition, subject = wide.text("condition"), wide.text("participant_id")
    one, other = ({subject[i]: i for i in np.flatnonzero(condition == c)} for c in (first, second))
    shared = sorted(one.keys() & other.keys())
    x, y = (wide.values[:, [scans[name] for name in shared]] for scans in (one, other))
    inside = np.where(wide.brain[:, None], x, np.nan)
    everything = Chart(
        f"{wide.quantity}, {first}",
        f"{wide.quantity}, {second}",
        [points(inside, y, wide.regions, shared), _identity(inside)],
        "All brain regions",
    )
    # A gap after each participant's two points breaks the line.
    joined = np.stack([x, y, x * np.nan], axis=-1).reshape(len(x), -1)
    at, names = np.tile([0, 1, np.nan], len(shared)), np.repeat(shared, 3).tolist()
    series = [Series(at, joined, style="line", colour=GREY), Series(at, joined, names=names)]
    each = Chart("", wide.quantity, series, "The chosen region", categories=[first, second])

    def column(title: str, key: str, unit: str = "", digits: int = 2) -> Column:
        return Column(title, retest.numbers(key)[rows], unit, digits)

    columns = [
        Column("Region", retest.text("name")[rows]),
        Column("Pairs", retest.counts("n")[rows]),
        column(first, "mean_first", wide.unit, 3),
        column(second, "mean_second", wide.unit, 3),
        change := column("Change", "change", "%"),
        column("p", "p"),
        corrected := column("Corrected p", "p_corrected"),
        variability := column("Variability", "absolute_variability", "%"),
        icc := column("ICC", "icc"),
        column("95% from", "icc_low"),
        column("95% to", "icc_high"),
    ]
    summary = {
        "Participants": len(shared),
        "Median change": _median(change, wide.brain[order], "{:+.1f}%"),
        "Median variability": _median(variability, wide.brain[order], "{:.1f}%"),
        "Median ICC": _median(icc, wide.brain[order], "{:.2f}"),
    }
    caption = (
        f"Change is from {first}; p is a paired t test's, corrected for the false discovery rate. "
        "Variability is the absolute difference over the mean of the two. It and the ICC (absolute "
        "agreement) measure reliability only if nothing was meant to change between the sessions. "
        "Medians are over brain regions."
    )
    return figure(
        f"{second} against {first}",
        caption,
        facts(summary),
        charts(everything, each, choices=wide.regions, chosen=order[0]),
        table(filled(columns), flagged=np.array(corrected.values) < ALPHA),
    )


def models(agreement: Result, wide: Result, yardstick: Result) -> Markup:
    """A regression and a Bland-Altman plot, and their figures by region and by scan."""
    within, names = agreement.text("within"), agreement.text("name")
    regions, scans = (names[within == kind].tolist() for kind in ("region", "scan"))
    y, x = (_chosen(result, regions, scans) for result in (wide, yardstick))
    x[~wide.brain[[*map(wide.regions.index, regions)]]] = np.nan
    model, other = wide.fields["ModelName"], yardstick.fields["ModelName"]
    overall = {key: agreement.numbers(key)[0] for key in agreement.table.header[2:]}
    series = [points(x, y, regions, scans)]
    series += [Series(*_line(x, overall["slope"], overall["intercept"]), "regression", "line", 1)]
    scatter = Chart(
        f"{other} {yardstick.quantity}", f"{model} {wide.quantity}", series, "Regression"
    )
    panels = [scatter]
    summary = {"Scans": len(scans), "Slope": overall["slope"], "Intercept": overall["intercept"]}
    summary["Pearson's r"] = overall["r"]
    titles = {"slope": ("Slope", ""), "intercept": ("Intercept", wide.unit), "r": ("r", "")}
    caption = "Each point is one brain region of one scan."
    if np.isfinite(overall["bias"]):
        series.append(_identity(x))
        lines = [overall[key] for key in ("bias", "limit_low", "limit_high")]
        rules = [Rule("y", value) for value in lines]
        summary["Bias (95% limits)"] = "{} ({} to {})".format(*(number(v, 2) for v in lines))
        spread = [points((x + y) / 2, y - x, regions, scans)]
        axes = f"Mean of the two, {wide.quantity}", f"{model} − {other}"
        panels.append(Chart(*axes, spread, "Bland–Altman", rules))
        if np.isfinite(sd := overall["percent_difference_sd"]):
            summary["Difference, mean ± SD"] = f"{overall['percent_difference']:+.1f} ± {sd:.1f}%"
        titles |= {
            "bias": ("Bias", wide.unit),
            "percent_difference": ("Difference", "%"),
            "percent_difference_sd": ("Its SD", "%"),
        }
        caption += (
            " The dashed levels are the bias and its limits of agreement, 1.96 SD away. "
            f"Percentages are of {other}, and leave out regions where it is near zero."
        )
    rows = within != "all"
    columns = [
        Column("Region or scan", names[rows]),
        Column("Points", agreement.counts("n")[rows]),
        *(
            Column(title, agreement.numbers(key)[rows], unit)
            for key, (title, unit) in titles.items()
        ),
    ]
    listed = fold("By region and by scan", table(filled(columns)))
    return figure(f"{model} against {other}", caption, facts(summary), charts(*panels)) + listed


def _chosen(wide: Result, regions: list[str], scans: list[str]) -> Array:
    names = wide.text("scan").tolist()
    return wide.values[np.ix_([*map(wide.regions.index, regions)], [*map(names.index, scans)])]
