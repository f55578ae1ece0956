"""Which models a scan gets, and the settings of each."""

from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.core.models import Model
from bids_petquant.core.settings import ScanSettings
from bids_petquant.core.tracers import Tracer
from bids_petquant.dataset.names import Metadata
from bids_petquant.dataset.problems import Problems
from bids_petquant.kinetics.frames import Frames
from bids_petquant.planning.inputs import fixed_blood_volume
from bids_petquant.planning.plan import AUTO

_FEWEST_FRAMES = 5  # for a model of the whole curve
_LATEST_START = 10.0  # minutes; for an earlier start, the data show whether the arrival was missed
_LAST_MINUTES = 20.0
# A gap's end over its start: curves bend on the scale of the time since injection.
_WELL_BRIDGED, _BRIDGEABLE = 1.5, 2.5
_BRIEF_GAP = 1.5  # minutes


def _longest_gap(frames: Frames) -> tuple[float, float]:
    """The start and end of the gap that is longest for its time, or two zeros."""
    gaps = frames.start[1:] - frames.end[:-1]
    share = np.append(np.where(gaps > _BRIEF_GAP, gaps / frames.end[:-1], 0), 0)
    index = int(share.argmax())
    return (float(frames.end[index]), float(frames.start[index + 1])) if share[index] else (0, 0)


def _lacks(frames: Frames) -> str | None:
    """What the clock alone shows to be missing from the whole curve."""
    start, end = _longest_gap(frames)
    if len(frames) < _FEWEST_FRAMES:
        return f"has {len(frames)} frame(s)"
    if frames.start[0] > _LATEST_START:
        return f"starts at {frames.start[0]:g} min"
    return f"has no frame from {start:g} to {end:g} min" if end > _BRIDGEABLE * start else None


def is_static(frames: Frames) -> bool:
    return _lacks(frames) is not None


def seems_static(metadata: Metadata | None) -> bool:
    """For a scan whose frames could not be read, so that its other problems are the right ones."""
    starts = metadata.fields.get("FrameTimesStart") if metadata else None
    return starts is not None and (not isinstance(starts, list) or len(starts) < _FEWEST_FRAMES)


def check_dynamic(
    frames: Frames, tracer: Tracer, labels: list[str], named: bool, problems: Problems
) -> None:
    """Refuse a scan that is unfit for models of the whole curve, `named` by the user or not."""
    if cause := _lacks(frames):
        raise DataError(
            f"the scan {cause}, and {', '.join(labels)} cannot do without the whole curve from "
            "injection; use --models SUVR or SUV",
            field="FrameTimesStart",
        )
    start, end = _longest_gap(frames)
    if end > _WELL_BRIDGED * start:
        problems.warn(f"the curves are taken to be straight from {start:g} to {end:g} min")
    if frames.end[-1] < tracer.shortest - 1:
        short = (
            f"the scan ends at {frames.end[-1]:g} min, and {tracer.name} needs about "
            f"{tracer.shortest:g} to settle"
        )
        if not named:
            raise DataError(f"{short}; name --models to fit it all the same", field="FrameDuration")
        problems.warn(short)


def default_models(
    settings: ScanSettings, tracer: Tracer, static: bool, has_blood: bool
) -> tuple[str, ...]:
    """The tracer's usual models for this scan."""
    given = bool(settings.ref_region or settings.ref_mask)
    labels: tuple[str, ...]
    if static:
        labels = ("SUVR",) if given or tracer.reference else ()
    else:
        labels = tracer.models or (("LSCLogan",) if given else ())
        labels += tracer.blood_models if has_blood else ()
    if not labels:
        raise UsageError(
            f"there is no default model for the tracer {tracer.name!r} on this scan; give "
            "--ref-region if it has a reference region, and --models to choose others than "
            "LSCLogan (or SUVR, for a static scan)",
            field="TracerName",
        )
    return labels


def model_settings(
    model: Model, settings: ScanSettings, tracer: Tracer, frames: Frames, problems: Problems
) -> dict[str, Any]:
    """A value, or `AUTO`, for each of the model's options."""
    whole = model.frames == "late-unless-one-tissue" and tracer.one_tissue
    t_star = settings.t_star if settings.t_star is not None else 0.0 if whole else tracer.t_star
    compartments = model.input == "plasma" and model.frames == "all"
    free_vb = compartments and not isinstance(settings.vb, float)
    values: dict[str, Any] = {
        "t_star": AUTO if t_star is None else float(t_star),
        "k2prime": settings.k2prime or AUTO,
        "weights": settings.weights or model.weights,
        "vb": (settings.vb or AUTO) if free_vb else fixed_blood_volume(settings),
        "regression": settings.regression,
    }
    if "window" in model.options:
        values["window"] = settings.window or _window(tracer, frames, problems)
    if "t_star" in model.options and t_star is not None:
        frames.past(t_star, at_least=2)
    if "k2prime" in model.options and settings.k2prime == "none" and model.frames != "late":
        raise UsageError(f"{model.label} cannot do without k2'; give --k2prime a number")
    return {option: values[option] for option in model.options}


def _window(tracer: Tracer, frames: Frames, problems: Problems) -> tuple[float, float] | None:
    """The tracer's usual window if frames fill it; else all of a late scan, or its last minutes."""
    if tracer.window:
        start, end = tracer.window
        inside = (frames.start >= start - 1) & (frames.end <= end + 1)
        if frames.duration @ inside >= 0.9 * (end - start):
            return tracer.window
        if frames.end[-1] <= start:
            problems.warn(
                f"the scan ends before the usual window of {tracer.name}, {start:g} to {end:g} "
                "min, so its uptake values do not compare with published ones"
            )
    if len(frames) < _FEWEST_FRAMES or frames.start[0] > _LATEST_START:
        return None
    # The window opens with a frame, so that none is cut.
    end = float(frames.end[-1])
    return float(frames.start[abs(frames.start - (end - _LAST_MINUTES)).argmin()]), end
