"""From arterial samples to an input function, and its timing against the scan."""

from bids_petquant.kinetics.blood.build import ArterialInput, build_input
from bids_petquant.kinetics.blood.recordings import Recording
from bids_petquant.kinetics.blood.timing import covered_frames, fit_delay

__all__ = ["ArterialInput", "Recording", "build_input", "covered_frames", "fit_delay"]
