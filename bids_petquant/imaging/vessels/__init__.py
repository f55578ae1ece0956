"""The large vessels in a dynamic image, and the blood curve that they hold."""

from bids_petquant.imaging.vessels.anchor import tube_curve
from bids_petquant.imaging.vessels.clustering import Vessels, find_vessels, stc_curve

__all__ = ["Vessels", "find_vessels", "stc_curve", "tube_curve"]
