"""What the models with a plasma input check alike."""

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.curves import Blood
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import MAX_EXTRAPOLATION, InputFunction

VB = 0.05
"""The fraction of the brain's volume that is blood, unless it is given or fitted."""


def delayed_input(frames: Frames, input: InputFunction, delay: float) -> InputFunction:
    """The input as it reaches the tissue. It must cover the frames."""
    if not isinstance(input, InputFunction):
        raise UsageError("this model needs blood: pass InputFunction(time, plasma, whole_blood)")
    blood = input.shifted(delay)
    if not input.covers(frames).all():
        raise DataError(
            f"the blood ends at {input.measured_until:.4g} min and the frames at "
            f"{frames.end[-1]:.4g} min, over {MAX_EXTRAPOLATION:.0%} later; fit only the frames "
            "that InputFunction.covers, and check that all times are in minutes"
        )
    if not blood.integral(frames.end[-1]) > 0:
        raise DataError("the input has no activity before the scan ends; its times are in minutes")
    return blood


def fixed_blood(frames: Frames, input: InputFunction, vb: float | None) -> Blood:
    """The blood to remove from tissue curves."""
    if vb is None:
        raise UsageError("only compartment models can fit vB; give a fraction (--vb)")
    return Blood(vb, input.blood_means(frames))
