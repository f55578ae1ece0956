"""The step that gives the blood models their input function."""

from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.dataset.timeline import Timeline
from bids_petquant.interfaces.curves import Curves
from bids_petquant.interfaces.inputs import Input
from bids_petquant.interfaces.stage import Stage
from bids_petquant.kinetics.fit import Array
from bids_petquant.planning.curve_checks import check_blood_level
from bids_petquant.planning.inputs import BLOOD_VOLUME
from bids_petquant.planning.plan import Blood


def input_function(out: Stage, blood: Blood, curves: Curves) -> Input:
    try:
        return _input_function(out, blood, curves)
    except DataError as error:
        raise DataError(error.message, error.file or blood.files[-1], error.field) from None


def _input_function(out: Stage, blood: Blood, curves: Curves) -> Input:
    from bids_petquant.kinetics.blood import build_input, covered_frames, fit_delay

    timeline, frames = curves.timeline, curves.timeline.frames
    check_blood_level(blood, frames, curves.brain)
    if function := blood.finished:
        columns = {"whole_blood_radioactivity": function.whole_blood, "AIF": function.plasma}
        measured = not np.array_equal(function.whole_blood, function.plasma)
        info: dict[str, Any] = {"Method": "given", "WholeBloodMeasured": measured}
    else:
        built = build_input(
            blood.recordings,
            scan_end=float(frames.end[-1]),
            metabolites=blood.metabolites,
            plasma_to_blood=blood.plasma_to_blood,
            bolus=blood.bolus,
        )
        function, columns, info = built.function, built.curves, built.info
        times = np.unique(np.concatenate([samples[0] for samples in built.samples.values()]))
        table = {name: np.full(len(times), np.nan) for name in built.samples}
        for name, (time, values) in built.samples.items():
            table[name][np.searchsorted(times, time)] = values
        _write(out, "samples", timeline, times, table, {"Sources": blood.files})
    keep = covered_frames(frames, function)
    if (count := len(frames[keep])) < len(frames):
        out.warn(
            f"the blood ends at {function.measured_until:.0f} min, so blood models fit only the "
            f"first {count} of {len(frames)} frames"
        )
    # The fit also checks that blood and brain agree on clock and units.
    brain = curves.pooled(curves.of_tissue("grey", "white"), curves.uncorrected)
    delay, record = fit_delay(frames[keep], brain[keep], function)
    if blood.delay is not None:
        delay, record = blood.delay / 60, {"DelayFitted": False}
    timing = record | {"Delay": round(delay * 60, 4), "DelayUnits": "s"}
    if "DelayInterval" in record:
        timing["DelayInterval"] = np.round(np.multiply(record["DelayInterval"], 60), 4)
    sidecar = {"InputFunction": info, **timing, "Sources": blood.files}
    _write(out, "inputfunction", timeline, function.time, columns, sidecar)
    options = {"delay": delay, "vb": None if info["WholeBloodMeasured"] else BLOOD_VOLUME}
    return Input(function, sidecar, options, keep)


def _write(
    out: Stage,
    suffix: str,
    timeline: Timeline,
    minutes: Array,
    columns: dict[str, Array],
    sidecar: dict[str, Any],
) -> None:
    units = {
        name: {"Units": "unitless" if name.endswith(("fraction", "ratio")) else "Bq/mL"}
        for name in columns
    }
    clock = dict.fromkeys(("InjectionStart", "DecayCorrectionTime"), timeline.injection)
    fields = {"time": {"Units": "s"}, **units, **clock, **sidecar}
    out.table(suffix, {"time": timeline.seconds(minutes), **columns}, fields)
