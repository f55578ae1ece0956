"""From a vessel curve to the bounds on each region's rates, and the Ki that anchors it."""

from typing import NamedTuple

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.two_tcm3k import irreversible_rates, two_tcm3k
from bids_petquant.kinetics.stare.vessel_curve import REMEDY, VesselCurve, three_exponentials

_BOOTSTRAP_CURVES = 1000
_GAUSSIAN_CURVES = 200
"""In opposite pairs. They set only bounds and an error, not the anchor, so fewer are enough."""
_FEWEST_KEPT = 20
_RATE_LIMITS = (0.005, 0.95)
_SLOWEST = 1e-4
"""Per minute: bounds stay above zero, where the model is not defined."""
_PLAIN_SPREAD = 0.1
"""Of the mean, for a curve that comes with no spread: it only gives the bounds some width."""
_DELAYS = np.arange(-20, 11, 2) / 60
"""Minutes. Sinuses fill some seconds after the tissue, and arteries just before it."""


class Anchoring(NamedTuple):
    """What the vessel curve says of each region."""

    blood: InputFunction
    """The vessel curve as an input, with whole blood standing for plasma."""
    curves: Array
    """``(n_regions, n_frames)``, corrected for the blood in tissue."""
    lower: Array
    """``(n_regions, 3)`` bounds of K1, k2 and k3."""
    upper: Array
    ki: Array
    """``(n_regions,)``."""
    relative_error: float
    """Of all Ki together."""
    info: dict[str, float]


def half_maximum(samples: Array) -> tuple[float, float, float]:
    """Where a kernel density first reaches half its maximum, its mode, and where it last does."""
    deviation = np.median(np.abs(samples - np.median(samples))) / 0.6745
    width = max(deviation * (4 / 3 / len(samples)) ** 0.2, 1e-3 * np.median(samples))
    low, high = np.percentile(samples, [1, 99])
    grid = np.linspace(low - 3 * width, high + 3 * width, 400)
    density = np.exp(-0.5 * ((grid[:, None] - samples) / width) ** 2).sum(axis=1)
    above = grid[density >= density.max() / 2]
    return max(above[0], samples.min() / 2), grid[density.argmax()], above[-1]


def published_anchoring(
    frames: Frames, regions: Array, vessels: VesselCurve, weights: Array, vb: float, seed: int
) -> Anchoring:
    """The bootstrap and density bounds of Bartlett et al. 2022, equations 6 to 8."""
    mean, peak = vessels.mean, int(np.argmax(vessels.mean))
    spread = _PLAIN_SPREAD * np.abs(mean) if vessels.spread is None else vessels.spread
    draws = np.random.default_rng(seed).uniform(-1, 1, (_BOOTSTRAP_CURVES, len(frames)))
    draws = three_exponentials(frames, mean + draws * spread * (np.arange(len(mean)) >= peak), peak)
    smooth = three_exponentials(frames, mean, peak)
    curves = (regions - vb * smooth) / (1 - vb)
    rates = irreversible_rates(frames, curves, *frames.interpolate(draws), weights)
    rates = _enough(rates[_within_limits(rates).all(axis=1)])
    lower, mode, upper = np.apply_along_axis(half_maximum, 0, rates)
    blood = InputFunction(*frames.interpolate(smooth))
    info = {"BootstrapCurves": _BOOTSTRAP_CURVES, "BootstrapCurvesKept": len(rates)}
    return Anchoring(blood, curves, lower[:, :3], upper[:, :3], mode[:, 3], _error(rates), {**info})


def robust_anchoring(
    frames: Frames, regions: Array, vessels: VesselCurve, weights: Array, vb: float, seed: int
) -> Anchoring:
    """Bounds from the curve's own errors, around the fit that the curve itself gives.

    The curve keeps its measured shape and is moved in time to suit the tissue. The anchor is its
    fit, which the mode of the draws would only estimate with added noise.
    """
    blood = InputFunction(*frames.interpolate(vessels.mean))
    delay = _delay(frames, regions.mean(axis=0), blood, weights, vb)
    blood = blood.shifted(delay)
    curves = (regions - vb * blood.blood_means(frames)) / (1 - vb)

    def fit(draws: Array) -> Array:
        return irreversible_rates(frames, curves, blood.time, frames.interpolate(draws)[1], weights)

    central = fit(vessels.mean[None])[0]
    if not (central[:, 3] > 0).all() or _within_limits(central).mean() < 0.5:
        raise _no_fit()
    covariance = vessels.covariance
    if covariance is None:
        covariance = np.diag((_PLAIN_SPREAD * vessels.mean) ** 2 / 3)
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    errors = np.random.default_rng(seed).standard_normal((_GAUSSIAN_CURVES // 2, len(frames)))
    rates = fit(vessels.mean + np.concatenate([errors, -errors]) @ root)
    rates = _enough(rates[(rates[..., 3] > 0).all(axis=1)])
    lower, _, upper = np.apply_along_axis(half_maximum, 0, rates[..., :3].clip(_SLOWEST))
    middle, half_width = central[:, :3].clip(_SLOWEST), np.sqrt(upper / lower)
    lower, upper = middle / half_width, middle * half_width
    info = {"BootstrapCurves": _GAUSSIAN_CURVES, "BootstrapCurvesKept": len(rates)}
    return Anchoring(
        blood, curves, lower, upper, central[:, 3], _error(rates), info | {"InputDelay": delay * 60}
    )


def _delay(frames: Frames, tissue: Array, blood: InputFunction, weights: Array, vb: float) -> float:
    def misfit(delay: float) -> float:
        fit = two_tcm3k(frames, tissue, blood.shifted(delay), weights=weights, vb=vb, fitted=True)
        return float(np.nan_to_num(weights @ (tissue - fit.fitted) ** 2, nan=np.inf))

    return float(min(_DELAYS, key=misfit))


def _within_limits(rates: Array) -> Array:
    return np.asarray((rates == rates.clip(*_RATE_LIMITS))[..., :3].all(axis=-1))


def _enough(rates: Array) -> Array:
    if len(rates) < _FEWEST_KEPT:
        raise _no_fit()
    return rates


def _no_fit() -> DataError:
    return DataError(
        "with the vessel curve as their input, the regions do not show irreversible uptake with "
        f"rates of {_RATE_LIMITS[0]} to {_RATE_LIMITS[1]} per minute; {REMEDY}"
    )


def _error(rates: Array) -> float:
    return float(np.log(rates[..., 3]).mean(axis=1).std())
