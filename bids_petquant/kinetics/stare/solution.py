"""STARE's anchored fit of a few regions, each of which is the source once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.anatomy import ROTATING
from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.two_tcm3k import irreversible_rates
from bids_petquant.kinetics.plasma import VB
from bids_petquant.kinetics.stare.anchoring import Anchoring, published_anchoring, robust_anchoring
from bids_petquant.kinetics.stare.transfer import Cost, minimise, net_influx
from bids_petquant.kinetics.stare.vessel_curve import VesselCurve, check_plausible

_VARIANTS = {"robust": robust_anchoring, "published": published_anchoring}
_PAPERS_LEVEL = 0.4
"""The peak of FDG in grey matter in uCi/mL, at an SUV of 5.6 after 185 MBq in 70 kg.

The paper's lambda = 1 belongs to such curves, so curves of any unit and dose are scaled to it.
"""


@dataclass(frozen=True, eq=False)
class Solution:
    """The rotating regions' rates, and the input that they imply."""

    regions: Array
    """``(n_regions, n_frames)``, as given."""
    rates: Array
    """``(n_regions, 4)``: K1, k2, k3 and Ki, each averaged over the rotations."""
    input: InputFunction
    blood: Array
    """``(n_frames,)``: frame means of the recovered whole blood."""
    plasma: Array
    vb: float
    relative_error: float
    """The standard error that the vessel curve adds to every Ki, as a fraction of it."""
    info: dict[str, Any]


def stare_weights(frames: Frames) -> Array:
    """The paper's weights of squared residuals."""
    return np.sqrt(frames.duration)


def solve_stare(
    frames: Frames,
    regions: ArrayLike,
    curve: VesselCurve | ArrayLike,
    *,
    vb: float = VB,
    variant: str = "robust",
    seed: int = 0,
    plasma_to_blood: float = 1.0,
    blood_sample: tuple[float, float] | None = None,
) -> Solution:
    """Source-to-target automatic rotating estimation (Bartlett et al., NeuroImage 249:118901).

    Parameters
    ----------
    regions : (n_regions, n_frames)
        The 2 to 12 regions that rotate.
    curve : VesselCurve or (n_frames,)
        Whole blood in the vessels, in the unit of `regions`.
    vb : the fraction of tissue that is blood; 0 leaves out the vascular correction
    variant : "robust" or "published"
    plasma_to_blood : the ratio of their activities, which divides K1 and Ki
    blood_sample : (minutes, whole-blood activity), optional
    """
    vessels = curve if isinstance(curve, VesselCurve) else VesselCurve(np.asarray(curve, float))
    regions = np.array(regions, float, ndmin=2)
    _check_arguments(frames, regions, vessels, vb, variant, plasma_to_blood)
    check_plausible(frames, vessels.mean, regions.mean(axis=0))
    if blood_sample is not None:
        vessels = vessels.scaled_to(frames, *blood_sample)
    weights = stare_weights(frames)
    anchoring = _VARIANTS[variant](frames, regions, vessels, weights, vb, seed)
    rotations = rotate(frames, anchoring)
    rates = np.concatenate([rotations, net_influx(rotations)[..., None]], axis=-1).mean(axis=0)

    # The input for all other curves: the vessel curve, at the size that gives the rotations' Ki.
    time, blood = anchoring.blood.time, anchoring.blood.whole_blood
    direct = irreversible_rates(frames, anchoring.curves, time, blood[None], weights)[0, :, 3]
    size = float(np.nansum(direct) / rates[np.isfinite(direct), 3].sum())
    recovered = InputFunction(time, blood * size * plasma_to_blood, blood)
    to_plasma = np.array([1 / plasma_to_blood, 1, 1, 1 / plasma_to_blood])
    info = {
        "Variant": variant,
        "BloodVolumeFraction": vb,
        "PlasmaToBloodRatio": plasma_to_blood,
        "RandomSeed": seed,
        **vessels.info,
        **anchoring.info,
        "AnchorRelativeError": anchoring.relative_error,
        "InputScale": size,
        "KiAnchor": (anchoring.ki / plasma_to_blood).tolist(),
        "KiByRotation": (net_influx(rotations) / plasma_to_blood).tolist(),
        "LowerBounds": (anchoring.lower * to_plasma[:3]).tolist(),
        "UpperBounds": (anchoring.upper * to_plasma[:3]).tolist(),
    }
    means = recovered.blood_means(frames), recovered.plasma_means(frames)
    error = anchoring.relative_error
    return Solution(regions, rates * to_plasma, recovered, *means, vb, error, info)


def rotate(frames: Frames, anchoring: Anchoring) -> Array:
    """``(n_sources, n_regions, 3)``: the K1, k2 and k3 of least cost with each source."""
    return np.array(
        [minimise(cost, anchoring.lower, anchoring.upper) for cost in costs(frames, anchoring)]
    )


def costs(frames: Frames, anchoring: Anchoring) -> list[Cost]:
    """The cost function of each rotation."""
    curves = anchoring.curves * _PAPERS_LEVEL / anchoring.curves.mean(axis=0).max()
    weights = stare_weights(frames)
    return [Cost(frames, curves, source, weights, anchoring.ki) for source in range(len(curves))]


def _check_arguments(
    frames: Frames, regions: Array, vessels: VesselCurve, vb: float, variant: str, ratio: float
) -> None:
    if variant not in _VARIANTS:
        raise UsageError(f"unknown STARE variant {variant!r}; choose from {', '.join(_VARIANTS)}")
    if not (0 <= vb < 1 and 0 < ratio < np.inf):
        raise UsageError("--vb must be from 0 to under 1, and --plasma-to-blood above zero")
    if regions.ndim != 2 or len(regions) not in ROTATING:
        raise UsageError(
            f"STARE rotates {ROTATING[0]} to {ROTATING[-1]} regions, not "
            f"{np.prod(regions.shape[:-1])}; choose them with --stare-regions (`regions` in Python)"
        )
    if regions.shape[1] != len(frames) or vessels.mean.shape != (len(frames),):
        raise DataError(f"the regions and the vessel curve must each have {len(frames)} frames")
    if not (np.isfinite(regions).all() and (regions @ frames.duration > 0).all()):
        raise DataError("a region that STARE rotates holds no signal; choose other --stare-regions")
