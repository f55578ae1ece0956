"""Builds the input function from arterial recordings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.blood.parent import ParentCurve, fit_parent
from bids_petquant.kinetics.blood.recordings import Recording, Samples, merge
from bids_petquant.kinetics.blood.shape import check_peak, follow
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.input_function import InputFunction

_PARENT_REACH = 1.5
"""The parent curve is trusted to this multiple of its last sample, which is often an early one."""
_DELAY_MARGIN = 5.0
"""Minutes by which curves outlast the scan, so that they still reach its end when moved earlier."""


@dataclass(frozen=True, eq=False)
class ArterialInput:
    """An input function, with what it was made from."""

    function: InputFunction
    curves: dict[str, Array]
    """Each component at ``function.time``, by its BIDS column; ``AIF`` is parent plasma."""
    samples: dict[str, Samples]
    """The measurements behind each component, corrected, calibrated and merged."""
    info: dict[str, Any]
    """Everything that was chosen, ready for a JSON sidecar. Times are minutes since injection."""


def build_input(
    recordings: Sequence[Recording],
    *,
    scan_end: float,
    metabolites: bool = True,
    plasma_to_blood: float | None = None,
    bolus: bool = True,
    parent_model: str = "auto",
    curve_model: str = "auto",
) -> ArterialInput:
    """Merge arterial samples, correct them for metabolites, and draw curves through them.

    Parameters
    ----------
    scan_end : minutes since injection
    metabolites
        Whether plasma holds labelled metabolites, so that a parent fraction is required.
        One that was measured is used either way.
    plasma_to_blood
        The ratio to use if no sample has both.
    bolus
        False for a plain infusion, whose slow rise needs no fast sampling.
    parent_model : "auto", "hill", "sigmoid" or "exponential"
    curve_model : "auto", "exponentials" or "interpolation"

    Raises
    ------
    DataError
        If the samples cannot give an input that can be trusted.
    """
    merged = merge(recordings, plasma_to_blood)
    plasma = merged.plasma
    check_peak(plasma, bolus)
    last = measured_until = float(plasma.time[plasma.values > 0][-1])

    # Tables are padded with 0 or 1 where there is no activity to analyse.
    fractions = Samples.pooled((r.time, r.parent_fraction) for r in recordings)
    fractions = fractions.where((fractions.time > 0) & (fractions.values > 0))
    parent: ParentCurve | Callable[..., Array] = np.ones_like
    record: dict[str, Any] = {"ParentFractionModel": "none"}
    if (fractions.values != 1).any():
        parent, record = fit_parent(fractions, parent_model)
        record["LastParentFraction"] = float(fractions.time[-1])
        measured_until = min(last, _PARENT_REACH * float(fractions.time[-1]))
    elif metabolites and not fractions.time.size:
        raise DataError(
            "the blood has no metabolite_parent_fraction; add it, or pass --no-metabolites if "
            "plasma holds only the parent"
        )

    parent_plasma = Samples(plasma.time, plasma.values * parent(plasma.time))
    end = scan_end + _DELAY_MARGIN
    aif, aif_record = follow(parent_plasma, end, curve_model)
    blood, blood_record = follow(merged.whole_blood, end, curve_model)
    time = np.unique(np.concatenate([[0.0], aif.time, blood.time]).round(9))
    function = InputFunction(time, aif.at(time), blood.at(time), measured_until)
    measured_area, area = function.integral([min(last, scan_end), scan_end])
    return ArterialInput(
        function,
        curves={
            "whole_blood_radioactivity": function.whole_blood,
            "plasma_radioactivity": function.plasma / np.maximum(parent(time), 1e-9),
            "metabolite_parent_fraction": parent(time),
            "plasma_to_blood_ratio": merged.ratio.at(time),
            "AIF": function.plasma,
        },
        samples={
            "whole_blood_radioactivity": merged.whole_blood,
            "plasma_radioactivity": plasma,
            "metabolite_parent_fraction": fractions,
            "plasma_to_blood_ratio": merged.measured_ratio,
            "AIF": parent_plasma,
        },
        info={
            **merged.info,
            **record,
            "PlasmaCurve": aif_record,
            "WholeBloodCurve": blood_record,
            "LastSample": last,
            "MeasuredUntil": measured_until,
            "ExtrapolatedMinutes": max(0.0, float(scan_end) - last),
            "ExtrapolatedAreaFraction": float(1 - measured_area / area) if area > 0 else 0.0,
        },
    )
