"""Which models a scan gets, and the settings of each."""

from typing import Any

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.core.models import Model
from bids_petquant.core.settings import ScanSettings
from bids_petquant.core.tracers import Tracer
from bids_petquant.dataset.names import Metadata
from bids_petquant.kinetics.frames import Frames
from bids_petquant.planning.inputs import fixed_blood_volume
from bids_petquant.planning.plan import AUTO

_FEWEST_FRAMES = 5  # for a model of the whole curve
_LATEST_START = 10.0  # minutes; for an earlier start, the data show whether the arrival was missed
_LAST_MINUTES = 20.0


def is_static(frames: Frames) -> bool:
    return len(frames) < _FEWEST_FRAMES or frames.start[0] > _LATEST_START


def seems_static(metadata: Metadata | None) -> bool:
    """For a scan whose frames could not be read, so that its other problems are the right ones."""
    starts = metadata.fields.get("FrameTimesStart") if metadata else None
    return starts is not None and (not isinstance(starts, list) or len(starts) < _FEWEST_FRAMES)


def check_dynamic(frames: Frames, labels: list[str]) -> None:
    """Refuse a scan that the clock alone shows to be unfit for models of the whole curve."""
    if is_static(frames):
        few = len(frames) < _FEWEST_FRAMES
        cause = f"has {len(frames)} frame(s)" if few else f"starts at {frames.start[0]:g} min"
        raise DataError(
            f"the scan {cause}, and {', '.join(labels)} cannot do without the whole curve from "
            "injection; use --models SUVR or SUV",
            field="FrameTimesStart",
        )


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
    model: Model, settings: ScanSettings, tracer: Tracer, frames: Frames
) -> dict[str, Any]:
    """A value, or `AUTO`, for each of the model's options."""
    whole = model.frames == "late-unless-one-tissue" and tracer.one_tissue
    t_star = settings.t_star if settings.t_star is not None else 0.0 if whole else tracer.t_star
    compartments = model.input == "plasma" and model.frames == "all"
    free_vb = compartments and not isinstance(settings.vb, float)
    values = {
        "t_star": AUTO if t_star is None else float(t_star),
        "k2prime": settings.k2prime or AUTO,
        "weights": settings.weights or model.weights,
        "vb": (settings.vb or AUTO) if free_vb else fixed_blood_volume(settings),
        "regression": settings.regression,
        "window": settings.window or _window(tracer, frames),
    }
    if "t_star" in model.options and t_star is not None:
        frames.past(t_star, at_least=2)
    if "k2prime" in model.options and settings.k2prime == "none" and model.frames != "late":
        raise UsageError(f"{model.label} cannot do without k2'; give --k2prime a number")
    return {option: values[option] for option in model.options}


def _window(tracer: Tracer, frames: Frames) -> tuple[float, float] | None:
    if is_static(frames):
        return None
    end = float(frames.end[-1])
    if tracer.window and tracer.window[1] <= end + 1:
        return tracer.window
    # The window opens with a frame, so that none is cut.
    return float(frames.start[abs(frames.start - (end - _LAST_MINUTES)).argmin()]), end
