"""Blood and tissue curves. Nothing here is shared with the models that they test."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from bids_petquant.core.errors import UsageError
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.simulation.design import Design
from bids_petquant.simulation.tracers import DELIVERY, TRACERS, tissue_group

STEP = 1 / 60
"""Minutes between the samples of a continuous curve."""

BRAIN_FLOW = 0.5
"""mL of blood per mL of brain and minute."""

VENOUS_TRANSIT = (1.0, 1.2, 1.5)
"""Delay and dispersion in the upper sinuses, the lower ones and the jugulars, relatively."""

# K1 relative to grey matter's (capped by the low flow at rest), k2, k3 for FDG, and vB.
_OUTSIDE = {
    "skull": (0.08, 0.20, 0.015, 0.015),
    "scalp": (0.35, 0.20, 0.020, 0.03),
    "muscle": (0.25, 0.15, 0.015, 0.025),
    "gland": (1.00, 0.35, 0.020, 0.08),
}
_MOST_K1_OUTSIDE = 0.12


@dataclass(frozen=True, eq=False)
class Blood:
    """Arterial blood in Bq/mL, every second from injection; `time` is in minutes."""

    time: Array
    plasma: Array
    parent_fraction: Array
    whole_blood: Array

    @property
    def parent(self) -> Array:
        """Unchanged tracer in plasma: the input to the tissue."""
        return self.plasma * self.parent_fraction


def arterial_blood(design: Design) -> Blood:
    """The subject's blood curves, to the end of the scan."""
    tracer, random = TRACERS[design.tracer], design.random("blood")
    time = np.arange(np.ceil(design.frames.end[-1] / STEP) + 2) * STEP
    metabolism = np.exp(random.normal(0, 0.15))
    if design.plasma is None:
        plasma = _feng_plasma(time, tracer.tail, random)
    else:
        plasma = _sampled_plasma(time, *(np.asarray(part, float) for part in design.plasma))
    if not plasma.any():
        raise UsageError("the scan ends before the tracer arrives; give it longer durations")
    parent_fraction = np.ones_like(time)
    if tracer.half_metabolised:
        hill = (time / (tracer.half_metabolised * metabolism)) ** 1.6
        parent_fraction -= 0.92 * hill / (1 + hill)
    # Red cells take a little while to fill, so the ratio starts higher than it ends.
    ratio = (design.plasma_to_blood or tracer.plasma_to_blood) * (1 + 0.05 * np.exp(-time / 2))
    return Blood(time, plasma, parent_fraction, plasma / ratio)


def _feng_plasma(time: Array, tail: float, random: np.random.Generator) -> Array:
    """Model 2 of Feng, Huang and Wang (1993), varied, and spread over a hand injection."""
    a1, a2, a3 = np.array([851.1, 21.9 * tail, 20.8 * tail]) * np.exp(random.normal(0, 0.15, 3))
    l1, l2, l3 = np.array([4.13, 0.119, 0.0104]) * np.exp(random.normal(0, [0.12, 0.2, 0.2]))
    t = np.maximum(time - random.uniform(8, 25) / 60, 0)
    curve = (a1 * t - a2 - a3) * np.exp(-l1 * t) + a2 * np.exp(-l2 * t) + a3 * np.exp(-l3 * t)
    seconds = random.integers(3, 20)
    curve = np.convolve(curve, np.full(seconds, 1 / seconds))[: len(time)]
    return 600 * random.uniform(0.8, 1.25) * np.maximum(curve, 0)


def _sampled_plasma(time: Array, sampled_at: Array, values: Array) -> Array:
    """Straight lines between the samples, and the last third's exponential beyond them."""
    if sampled_at.shape != values.shape or values.size < 3 or (np.diff(sampled_at) <= 0).any():
        raise UsageError("plasma must be three or more increasing times, and a value for each")
    if sampled_at[0] > 0:
        sampled_at, values = np.append(0, sampled_at), np.append(0, values)
    earlier = sampled_at[-1] * 2 / 3
    ratio = np.clip(values[-1] / max(np.interp(earlier, sampled_at, values), 1e-30), 1e-3, 1)
    beyond = np.maximum(time - sampled_at[-1], 0) / (sampled_at[-1] - earlier)
    return np.maximum(np.interp(time, sampled_at, values), 0) * ratio**beyond


def regional_rates(design: Design, names: list[str]) -> Array:
    """``(n_regions, 5)``: K1, k2, k3, k4 and vB of each named brain region.

    A reversible tracer has one K1/k2 throughout the brain, and one-tissue kinetics with one k2
    throughout its reference region, so k3/k4 is exactly the BP_ND that the models estimate.
    """
    tracer, random = TRACERS[design.tracer], design.random("rates")
    groups = np.array([tissue_group(name) for name in names])
    flow, washout, binding = np.exp(random.normal(0, [0.1, 0.07, 0.12]))
    regional = np.exp(random.normal(0, [0.05, 0.05, 0.08], (len(names), 3))).T
    regional[:, groups == tracer.reference] = 1
    delivery = np.array([DELIVERY[group] for group in groups]) * regional[0]
    k3 = np.array([tracer.binding[group] for group in groups]) * regional[2] * binding
    if tracer.k4:
        k2, k3 = tracer.k2 * delivery * flow * washout, k3 * tracer.k4
    else:
        k2 = tracer.k2 * np.where(groups == "white", 0.75, 1) * regional[1] * washout
        flow *= design.uptake**0.5
    fluid = groups == "csf"
    volume = design.blood_volume * np.where(groups == "white", 0.5, ~fluid)
    k4 = np.full(len(names), tracer.k4)
    return np.stack([tracer.K1 * delivery * flow, k2, k3 * design.uptake * ~fluid, k4, volume], 1)


def outside_rates(design: Design, tissue: str) -> Array:
    """The five rates of a tissue that is not brain."""
    if tissue not in _OUTSIDE:
        return np.zeros(5)
    tracer = TRACERS[design.tracer]
    delivery, k2, k3, volume = _OUTSIDE[tissue]
    k1 = min(tracer.K1, _MOST_K1_OUTSIDE) * delivery * design.scalp_uptake
    return np.array([k1, k2, k3, tracer.k4 / 4, volume])


def macroparameters(rates: Array, reference_k1: float | None) -> dict[str, Array]:
    """The rates by name, with Ki, or with BPND, VT and R1 if there is a reference region."""
    k1, k2, k3, k4, _ = rates.T
    named = dict(zip(("K1", "k2", "k3", "k4", "vB"), rates.T, strict=True))
    if reference_k1 is None:
        return named | {"Ki": k1 * k3 / (k2 + k3)}
    volume = np.divide(k1, k2, out=np.zeros_like(k1), where=k2 > 0)
    return named | {"BPND": k3 / k4, "VT": volume * (1 + k3 / k4), "R1": k1 / reference_k1}


def two_tissue(rates: Array, plasma: Array) -> Array:
    """``(n, n_times)`` tissue concentration, without blood, for ``(n, 4 or more)`` rates."""
    k1, k2, k3, k4 = rates.T[:4, :, None]
    total = k2 + k3 + k4
    gap = np.maximum(np.sqrt(np.maximum(total**2 - 4 * k2 * k4, 0)), 1e-9)
    slow, fast = (total - gap) / 2, (total + gap) / 2
    time = np.arange(len(plasma)) * STEP
    response = (k3 + k4 - slow) * np.exp(-slow * time) + (fast - k3 - k4) * np.exp(-fast * time)
    response[:, 0] /= 2  # the trapezium rule
    return _convolve(k1 / gap * response * STEP, plasma)


def _convolve(kernels: Array, curve: Array) -> Array:
    size = fft.next_fast_len(2 * len(curve), real=True)
    return fft.irfft(fft.rfft(kernels, size) * fft.rfft(curve, size), size)[..., : len(curve)]


def venous_blood(design: Design, blood: Blood, brain: Array) -> Array:
    """``(3, n_times)`` whole blood along `VENOUS_TRANSIT`, given the mean `brain` tissue curve.

    By Fick's principle the veins carry the arterial curve less the brain's net uptake over its
    flow. Flow is never less than the first pass needs.
    """
    leaving = blood.whole_blood
    if design.venous_extraction:
        uptake = np.gradient(brain, STEP)
        peak = leaving.argmax()
        flow = max(BRAIN_FLOW * min(design.uptake, 1) ** 0.5, 1.25 * uptake[peak] / leaving[peak])
        leaving = np.maximum(leaving - uptake / flow, 0)
    curves = []
    for transit in VENOUS_TRANSIT:
        spread = np.exp(-blood.time * 60 / max(design.venous_dispersion * transit, 1e-3))
        late = np.interp(blood.time - design.venous_delay * transit / 60, blood.time, leaving)
        curves.append(_convolve(spread / spread.sum(), late))
    return np.array(curves)


def frame_means(curves: Array, frames: Frames) -> Array:
    """``(n, n_frames)`` means of ``(n, n_times)`` curves, which are zero before injection."""
    time = np.arange(curves.shape[1]) * STEP
    areas = (np.cumsum(curves, axis=1) - (curves + curves[:, :1]) / 2) * STEP
    gained = [np.interp(frames.end, time, a) - np.interp(frames.start, time, a) for a in areas]
    return np.array(gained) / frames.duration
