"""Arterial recordings, and how they are merged into one series of plasma and of whole blood."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.fit import Array

_CONTINUOUS = 1.0
"""Minutes. Autosampler readings this close together cover the time between them."""
_STEADY = 0.15
"""Blood is steady if its means over the half minutes before and after differ by less."""
_MAX_CALIBRATION = 2.0
"""Two counters that differ by a larger factor are not stating the same unit."""
_MAX_JUMP = 10.0
"""The same, for recordings that only follow one another."""
_RATIO_RANGE = (0.02, 5.0)
"""Plasma over whole blood: at most 1 / (1 - haematocrit), and low if cells bind the tracer."""
ARRIVED = 0.1
"""The tracer has arrived when blood passes this share of its peak."""


@dataclass(frozen=True, eq=False)
class Recording:
    """One table of arterial samples. NaN marks a cell that was not measured."""

    kind: Literal["autosampler", "manual"]
    time: Array
    """Minutes since injection, increasing."""
    plasma: Array | None = None
    """All activity in plasma, Bq/mL, decay-corrected to injection."""
    whole_blood: Array | None = None
    parent_fraction: Array | None = None
    dispersion: float = 0.0
    """The time constant, in minutes, of dispersion that has not been corrected."""


class Samples(NamedTuple):
    """Values at increasing times."""

    time: Array
    values: Array

    @classmethod
    def pooled(cls, series: Iterable[tuple[Array, Array | None]]) -> Self:
        """All finite values of several series, averaged where they share a time."""
        tables = [np.array([time, values], float) for time, values in series if values is not None]
        table = np.hstack([np.empty((2, 0)), *tables])
        time, values = table[:, np.isfinite(table).all(axis=0)]
        time, index = np.unique(time, return_inverse=True)
        return cls(time, np.bincount(index, values) / np.bincount(index))

    def where(self, keep: Array) -> "Samples":
        return Samples(self.time[keep], self.values[keep])

    def at(self, time: Array) -> Array:
        """Straight between samples and level outside them."""
        return np.interp(time, self.time, self.values)

    def spans(self, time: Array) -> Array:
        """Which times lie on a sample, or between two that are close together."""
        edges = np.concatenate([[-np.inf], self.time, [np.inf]])
        after = np.searchsorted(edges, time)
        return (edges[after] == time) | (edges[after] - edges[after - 1] <= _CONTINUOUS)


class Merged(NamedTuple):
    """Plasma and whole blood at the same times, and the ratio that filled in either."""

    plasma: Samples
    whole_blood: Samples
    measured_ratio: Samples
    ratio: Samples
    info: dict[str, Any]


def merge(recordings: Sequence[Recording], plasma_to_blood: float | None) -> Merged:
    """Correct dispersion, calibrate the autosampler, fill in by the ratio, and join.

    The autosampler gives the shape wherever it ran, and manual samples, which are counted in a
    calibrated well counter, give its scale and the rest of the curve.
    """
    auto, manual = (
        [
            Samples.pooled(
                _undispersed(Samples.pooled([(r.time, getattr(r, column))]), r.dispersion)
                for r in recordings
                if r.kind == kind
            )
            for column in ("plasma", "whole_blood")
        ]
        for kind in ("autosampler", "manual")
    )
    if not any((samples.values > 0).any() for samples in auto + manual):
        raise DataError("the blood tables hold no plasma or whole-blood activity above zero")
    factor, n_compared = _calibration(auto, manual)
    auto = [Samples(time, values * factor) for time, values in auto]

    measured = Samples.pooled([_ratios(*auto), _ratios(*manual)])
    if not measured.time.size:
        # Plasma by hand, and whole blood only from the autosampler.
        measured = _against(manual[0], auto[1])
    has_plasma, has_blood = (
        bool(a.time.size + m.time.size) for a, m in zip(auto, manual, strict=True)
    )
    ratio, source = _ratio_curve(measured, plasma_to_blood, needed=has_blood)

    first, rest = (_as_plasma(plasma, blood, ratio) for plasma, blood in (auto, manual))
    rest = rest.where(~first.spans(rest.time))
    _check_junction(first, rest)
    plasma = Samples.pooled([first, rest])
    info = {
        "PlasmaMeasured": has_plasma,
        "WholeBloodMeasured": has_blood,
        "AutosamplerSamples": len(first.time),
        "ManualSamples": len(rest.time),
        "AutosamplerCalibration": factor,
        "AutosamplerCalibrationSamples": n_compared,
        "DispersionCorrected": any(r.dispersion > 0 for r in recordings),
        "PlasmaToBloodRatio": float(np.median(ratio.values)),
        "PlasmaToBloodRatioSource": source,
    }
    # Whole blood is as it was measured, and elsewhere follows from plasma.
    blood = Samples(plasma.time, plasma.values / ratio.at(plasma.time))
    own = Samples.pooled([auto[1], manual[1].where(~first.spans(manual[1].time))])
    blood.values[np.isin(blood.time, own.time)] = own.values[np.isin(own.time, blood.time)]
    return Merged(plasma, blood, measured, ratio, info)


def _undispersed(samples: Samples, tau: float) -> Samples:
    """``C + tau dC/dt``, which undoes a convolution with ``exp(-t / tau) / tau``.

    The slope is taken across half of `tau`, which keeps the area and bounds the added noise.
    """
    if not 0 <= tau <= 1:
        raise DataError(f"a dispersion constant of {tau * 60:g} s cannot be right; give seconds")
    time = samples.time
    if tau == 0 or len(time) < 2:
        return samples
    before, after = np.maximum(time - tau / 4, time[0]), np.minimum(time + tau / 4, time[-1])
    slope = (samples.at(after) - samples.at(before)) / (after - before)
    return Samples(time, samples.values + tau * slope)


def _against(manual: Samples, auto: Samples) -> Samples:
    """Manual samples over the autosampler's mean around them, where timing hardly matters."""
    ratios = np.full(len(manual.time), np.nan)
    for i in np.flatnonzero(auto.spans(manual.time) & (manual.values > 0)):
        around = manual.time[i] + np.linspace(-0.5, 0.5, 120)
        before, after = auto.at(around).reshape(2, -1).mean(axis=1)
        past_peak = around[0] > auto.time[auto.values > ARRIVED * auto.values.max()][:1]
        if past_peak.any() and abs(after - before) < _STEADY * before:
            ratios[i] = 2 * manual.values[i] / (before + after)
    return Samples.pooled([(manual.time, ratios)])


def _calibration(auto: list[Samples], manual: list[Samples]) -> tuple[float, int]:
    """The factor that brings the autosampler to the manual samples, and how many set it."""
    ratios = np.concatenate([_against(m, a).values for m, a in zip(manual, auto, strict=True)])
    factor = float(np.median(ratios)) if ratios.size else 1.0
    if not 1 / _MAX_CALIBRATION <= factor <= _MAX_CALIBRATION:
        raise DataError(
            f"manual blood samples are {factor:.3g} times the autosampler's at the same times; "
            "check the Units in both sidecars"
        )
    return factor, ratios.size


def _ratios(plasma: Samples, blood: Samples) -> Samples:
    """Plasma over whole blood, in samples with both that were drawn after the tracer arrived."""
    time, p, b = np.intersect1d(plasma.time, blood.time, return_indices=True)
    p, b = plasma.values[p], blood.values[b]
    keep = np.maximum.accumulate(b > ARRIVED * b.max(initial=0)) & (p > 0) & (b > 0)
    return Samples(time[keep], p[keep] / b[keep])


def _ratio_curve(measured: Samples, fallback: float | None, needed: bool) -> tuple[Samples, str]:
    """The ratio over time, and where it came from."""
    if measured.time.size:
        ratio, source = _smoothed(measured)
    elif fallback is not None:
        ratio, source = Samples(np.zeros(1), np.full(1, float(fallback))), "given"
    elif needed:
        raise DataError(
            "no sample has both plasma and whole blood, so whole blood cannot be turned into "
            "plasma; give --plasma-to-blood"
        )
    else:
        ratio, source = Samples(np.zeros(1), np.ones(1)), "taken as 1"
    typical = np.median(ratio.values)
    if not _RATIO_RANGE[0] <= typical <= _RATIO_RANGE[1]:
        raise DataError(
            f"plasma cannot hold {typical:.3g} times the activity of whole blood; check "
            + ("--plasma-to-blood" if source == "given" else "the Units of both columns")
        )
    return ratio, source


def _smoothed(ratios: Samples) -> tuple[Samples, str]:
    """A constant, a line or interpolation: whichever best predicts each sample from the others."""
    time, logs, n = ratios.time, np.log(ratios.values), len(ratios.time)
    if n <= 2:
        return Samples(time, np.full(n, np.exp(logs.mean()))), "measured, constant"
    options = []
    for n_terms, name in ((1, "constant"), (2, "exponential trend"))[: n - 2]:
        design = np.vander(time, n_terms)
        hat = design @ np.linalg.pinv(design)
        options.append(((logs - hat @ logs) / (1 - np.diag(hat)), hat @ logs, name))
    others = [np.interp(time[i], np.delete(time, i), np.delete(logs, i)) for i in range(n)]
    options.append((logs - others, logs, "interpolated"))
    _, best, name = min(options, key=lambda option: round(np.sum(option[0] ** 2), 12))
    return Samples(time, np.exp(best)), f"measured, {name}"


def _as_plasma(plasma: Samples, blood: Samples, ratio: Samples) -> Samples:
    """Measured plasma, and whole blood times the ratio where there is none."""
    blood = blood.where(~np.isin(blood.time, plasma.time))
    return Samples.pooled([plasma, (blood.time, blood.values * ratio.at(blood.time))])


def _check_junction(auto: Samples, manual: Samples) -> None:
    if not auto.time.size:
        return
    following = manual.values[(manual.time > auto.time[-1]) & (manual.values > 0)]
    last = auto.values[auto.time >= auto.time[-1] - _CONTINUOUS / 4].mean()
    # Blood may fall steeply from an autosampler that stops at the peak, but it cannot leap.
    if following.size and not last / _MAX_JUMP**2 < following[0] < last * _MAX_JUMP:
        raise DataError(
            f"the autosampler ends at {last:.4g} Bq/mL and manual samples go on from "
            f"{following[0]:.4g}; check the Units in both sidecars"
        )
