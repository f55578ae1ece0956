"""The small study that the demonstration analyses."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from bids_petquant.simulation.design import Design
from bids_petquant.simulation.scan import Simulation, simulate
from bids_petquant.simulation.writer import add_scan

_SCANNER = Design(
    shape=(80, 96, 76), voxel_size=(2.5, 2.5, 2.5), centre=(0, -18, 0), fwhm=4.5, pose=(3, 4)
)
_SCANS = (("01", "carfentanil", "CFN"), ("02", "carfentanil", "CFN"), ("03", "fdg", "FDG"))


def make_demo_study(root: str | PathLike[str]) -> dict[Path, Simulation]:
    """Write two carfentanil scans and an FDG scan with their labels; return the truth of each.

    All come from one scanner, and none has blood samples or a T1w.
    """
    truth = {}
    for subject, tracer, label in _SCANS:
        scan = simulate(replace(_SCANNER, tracer=tracer, seed=int(subject), warp=2.5))
        truth[add_scan(root, scan, {"sub": subject, "trc": label})] = scan
    return truth
