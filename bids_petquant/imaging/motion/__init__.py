"""Rigid head motion between the frames of a scan: estimated, tested, and undone."""

from bids_petquant.imaging.motion.correction import Motion, apply_motion
from bids_petquant.imaging.motion.estimation import estimate_motion

__all__ = ["Motion", "apply_motion", "estimate_motion"]
