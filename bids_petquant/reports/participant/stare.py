"""STARE's anchor and rotations."""

import numpy as np
from markupsafe import Markup

from bids_petquant.core.models import MODELS
from bids_petquant.reports.charts import GREY, Chart, Series, charts
from bids_petquant.reports.page import EMPTY, facts, figure, millimetres, unit
from bids_petquant.reports.participant.blood import WHOLE_BLOOD, read_blood
from bids_petquant.reports.participant.results import ACTIVITY, KBQ, TIME, Results, read_curves

_PEAK_MINUTES = 3.0


def anchor(results: Results) -> Markup:
    if not (path := results.find("inputfunction.tsv", model="STARE")):
        return EMPTY
    frames, columns, _ = read_curves(path)
    sidecar = results.model_sidecar("STARE")
    blood, stc = columns[WHOLE_BLOOD], columns["stc"]
    arterial = read_blood(results.find("inputfunction.tsv")).get(WHOLE_BLOOD)
    split = frames.mid[blood.argmax()] + _PEAK_MINUTES

    def chart(title: str, start: float, end: float) -> Chart:
        keep = (frames.mid >= start) & (frames.mid <= end)
        time = frames.mid[keep]
        series = [
            Series(time, stc[keep] / KBQ, "mask after STC", "open", 1),
            Series(time, blood[keep] / KBQ, "anchor, whole blood", "line"),
        ]
        if arterial:
            keep = (arterial[0] >= start) & (arterial[0] <= end)
            time, values = arterial[0][keep], arterial[1][keep] / KBQ
            series.append(Series(time, values, "arterial (not used)", "dashed", 7))
        return Chart(TIME, ACTIVITY, series, title, y_from_zero=True)

    robust = sidecar["Variant"] == "robust"
    summary = {"Variant": sidecar["Variant"], "Resolution given": millimetres(sidecar["PSFFWHM"])}
    if robust:
        summary |= {
            "Resolution fitted": millimetres(sidecar["FittedFWHM"]),
            "Vessel segments fitted": sidecar["VesselSegments"],
            "Median diameter": millimetres([sidecar["VesselDiameter"]]),
            "STC's area over the anchor's": f"{sidecar['STCAreaRatio']:.2f}",
        }
    summary |= {
        "Scaled to a blood sample by": sidecar.get("BloodSampleRatio"),
        "Error that the anchor adds to Ki": f"± {sidecar['AnchorRelativeError']:.1%}",
    }
    return figure(
        "The anchor: blood as the vessels show it",
        "This curve alone sets the size of Ki: 10% more area is 10% less Ki. Circles are the "
        "mask's mean after single-target correction (STC), "
        + ("a cross-check that does not enter the result." if robust else "to which it is fitted."),
        facts(summary),
        charts(chart("The peak", frames.start[0], split), chart("The tail", split, frames.end[-1])),
    )


def rotations(results: Results) -> Markup:
    if "STARE" not in results.record.models:
        return EMPTY
    sidecar = results.model_sidecar("STARE")
    regions, ki = sidecar["Regions"], np.array(sidecar["KiByRotation"], float)
    place, mean = np.arange(len(regions)), ki.mean(axis=0)
    beside = (place + np.linspace(-0.15, 0.15, len(ki))[:, None]).ravel()
    sources = [f"Source {source}" for source in regions for _ in regions]
    series = [
        Series(place - 0.3, np.array(sidecar["KiAnchor"], float), "from the anchor", "open", 1),
        Series(beside, ki.ravel(), "with each source", colour=GREY, names=sources),
        Series(place + 0.3, mean, "their mean: the result"),
    ]
    label = f"Ki ({unit(MODELS['STARE'].unit('Ki'))})"
    spread = (np.ptp(ki, axis=0) / mean).max()
    return figure(
        "The rotations",
        "Each region is in turn the source from which the others are predicted. A region's Ki "
        f"differs between rotations by at most {spread:.1%}. All share the anchor, so their "
        "agreement does not vouch for the size of Ki.",
        charts(Chart("", label, series, categories=regions, wide=True)),
    )
