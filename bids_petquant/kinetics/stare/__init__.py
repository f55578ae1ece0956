"""STARE: Ki without blood, from tissue curves and a curve of the vessels in the image."""

from bids_petquant.kinetics.stare.solution import Solution, solve_stare
from bids_petquant.kinetics.stare.vessel_curve import VesselCurve

__all__ = ["Solution", "VesselCurve", "solve_stare"]
