"""Whole-head dynamic PET with known truth, as arrays or as PET-BIDS."""

from bids_petquant.simulation.anatomy import Anatomy, load_anatomy
from bids_petquant.simulation.cohort import fdg_cohort
from bids_petquant.simulation.demo import make_demo_study
from bids_petquant.simulation.design import Design, small_design
from bids_petquant.simulation.scan import Simulation, simulate
from bids_petquant.simulation.writer import add_scan

__all__ = [
    "Anatomy",
    "Design",
    "Simulation",
    "add_scan",
    "fdg_cohort",
    "load_anatomy",
    "make_demo_study",
    "simulate",
    "small_design",
]
