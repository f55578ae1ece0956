"""The small study that the demonstration analyses."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from bids_petquant.core.anatomy import members
from bids_petquant.imaging.regions import region_curves
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.lsc_logan import lsc_logan
from bids_petquant.kinetics.models.two_tcm3k import two_tcm3k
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
        scan = simulate(
            replace(_SCANNER, tracer=tracer, seed=int(subject), warp=2.5), noise_free=True
        )
        truth[add_scan(root, scan, {"sub": subject, "trc": label})] = scan
    return truth


def expected(scan: Simulation, region: str, outcome: str) -> tuple[float, float]:
    """A region's BPND or Ki in the tissue, and what the scanner's blur leaves of it.

    The second comes from the noise-free image, with the true k2' or the true plasma input.
    """
    assert scan.noise_free is not None
    indices = np.array(list(scan.names))[members(region, list(scan.names.values()))]
    mask = np.isin(scan.labels, indices)
    (curve,), _ = region_curves(scan.noise_free, mask, [1])
    if outcome == "Ki":
        blood = InputFunction(scan.blood.time, scan.blood.parent, scan.blood.whole_blood)
        fit = two_tcm3k(scan.frames, curve, blood, weights=np.sqrt(scan.frames.duration))
    else:
        (reference,), _ = region_curves(scan.noise_free, scan.reference, [1])
        fit = lsc_logan(scan.frames, curve, reference, k2prime=scan.k2prime, t_star=30)
    return float(scan.true_map(outcome)[mask].mean()), float(fit[outcome])
