"""Logan and Patlak plots, from the input that the sidecar records for them."""

import numpy as np

from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.reports.charts import GREY, Chart, Rule, Series
from bids_petquant.reports.participant.results import Regional


def straight_line_plot(fit: Regional, frames: Frames, curves: Array, regions: list[str]) -> Chart:
    """The points of ``(n_regions, n_frames)`` curves, with the line that the table gives."""
    sidecar = fit.sidecar
    if "BloodCurve" in sidecar:
        fraction = sidecar["BloodVolumeFraction"]
        curves = (curves - fraction * np.array(sidecar["BloodCurve"], float)) / (1 - fraction)
    integral = np.array(sidecar["PlotIntegral"], float)
    source = "Cp" if fit.model.input == "plasma" else "Cref"
    if "PlotInput" in sidecar:
        divisor = np.array(sidecar["PlotInput"], float)
        x, y = np.broadcast_arrays(integral / divisor, curves / divisor)
        title, x_label, y_label = "Patlak plot", f"∫{source} / {source} (min)", f"C / {source}"
    else:
        x, y = integral / curves, frames.integrate(curves) / curves
        top = "(∫Cref + Cref / k2′)" if sidecar.get("K2Prime") else f"∫{source}"
        title, x_label, y_label = "Logan plot", f"{top} / C (min)", "∫C / C (min)"

    used = np.isin(sidecar["FrameNumbers"], sidecar["FramesUsed"])
    slope = fit.values("DVR" if fit.model.outcome == "BPND" else fit.model.outcome, regions)
    right, top_edge = (np.fmax.reduce(own[:, used], axis=1, keepdims=True) for own in (x, y))
    # A frame with next to no activity can lie anywhere, and must not set the axes.
    in_view = (x >= 0) & (x <= right) & (y >= 0) & (y <= top_edge)
    early = np.where(in_view, x, np.nan)[:, ~used]
    ends = np.hstack([np.fmin.reduce(x[:, used], axis=1, keepdims=True) / 2, right])
    line = slope[:, None] * ends + fit.values("intercept", regions)[:, None]
    series = [
        Series(early, y[:, ~used], "before t*", "open", GREY),
        Series(x[:, used], y[:, used], "from t* on"),
        Series(ends, line, "fit", "line", 1),
    ]
    return Chart(x_label, y_label, series, title, [Rule("x", x[:, used.argmax()], "t*")])
