"""Charts, described here and drawn by the page (``assets/charts.js``).

Sending numbers and not pictures lets the reader see any region's fit, and costs no drawing time.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from bids_petquant.reports.page import widget

GREY = 8
"""The colour of what is only context. Colours 0 to 7 can be told apart by the colour-blind."""


class Series(NamedTuple):
    """Points or a line. Arrays have the shape ``(n,)`` or ``(n_choices, n)``; NaN leaves a gap."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    style: Literal["points", "open", "line", "dashed"] = "points"
    colour: int = 0
    names: Sequence[str] | None = None
    """What each point is called when the pointer rests on it."""
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    """The ends of vertical error bars."""


class Rule(NamedTuple):
    """A dashed line across the chart, at one value or at one for each choice."""

    axis: Literal["x", "y"]
    value: ArrayLike
    label: str = ""


class Chart(NamedTuple):
    x_label: str
    y_label: str
    series: Sequence[Series]
    title: str = ""
    rules: Sequence[Rule] = ()
    categories: Sequence[str] = ()
    """Names for x = 0, 1, 2 and so on, in the place of numbers."""
    y_from_zero: bool = False
    log_x: bool = False
    wide: bool = False
    """Whether it takes a row to itself."""


def charts(*panels: Chart, choices: Sequence[str] = (), chosen: int = 0) -> Markup:
    """Charts side by side, with a menu of the `choices` that they can show."""
    described = [
        panel._asdict()
        | {
            "series": [_series(series) for series in panel.series],
            "rules": [rule._asdict() | {"value": _rounded(rule.value)} for rule in panel.rules],
            "categories": list(panel.categories),
        }
        for panel in panels
    ]
    return widget("charts", {"charts": described, "choices": list(choices), "chosen": int(chosen)})


def _series(series: Series) -> dict[str, Any]:
    fields = {key: value for key, value in series._asdict().items() if value is not None}
    fields |= {key: _rounded(fields[key]) for key in ("x", "y", "low", "high") if key in fields}
    return fields | {"names": list(fields.get("names", ())), "colour": int(series.colour)}


def _rounded(values: ArrayLike) -> Any:
    """Nested lists to four figures, which is finer than a pixel, with None for NaN."""
    array = np.asarray(values, float)
    short = [float(f"{v:.4g}") if math.isfinite(v) else None for v in array.ravel().tolist()]
    return np.array(short, object).reshape(array.shape).tolist()
