"""Frame timing, and the integrals and weights that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.fit import Array

Weights = str | ArrayLike
"""``"uniform"``, ``"duration"``, ``"counts"``, or one weight for each frame."""

ROUNDING = 1 / 60
"""Frames may overlap by this many minutes, as times rounded to whole seconds do."""


@dataclass(frozen=True, eq=False)
class Frames:
    """The frames of a scan, in minutes since injection. A frame's value is its mean.

    Examples
    --------
    >>> frames = Frames.from_seconds([0, 60, 180], [60, 120, 120])
    >>> frames.mid
    array([0.5, 2. , 4. ])
    >>> frames.integrate([2.0, 4.0, 6.0])
    array([ 1.,  6., 16.])
    """

    start: Array
    duration: Array
    half_life: float | None = None
    """Of the radionuclide, in minutes. Without it, weights and errors ignore decay."""

    def __post_init__(self) -> None:
        for name in ("start", "duration"):
            object.__setattr__(self, name, np.array(getattr(self, name), dtype=float, ndmin=1))
        if self.start.ndim != 1 or self.start.shape != self.duration.shape or not len(self):
            raise DataError(f"{self.start.size} frame starts but {self.duration.size} durations")
        if not (np.isfinite(self.end).all() and (self.duration > 0).all()):
            raise DataError("frame times must be finite, and durations above zero")
        overlap = self.end[:-1] - self.start[1:]
        if (np.diff(self.start) <= 0).any() or (overlap > ROUNDING * 1.001).any():
            raise DataError("frames must be in order of time and must not overlap")

    @classmethod
    def from_seconds(
        cls, start: ArrayLike, duration: ArrayLike, half_life: float | None = None
    ) -> Self:
        """Frames from starts and durations in seconds; `half_life` is in seconds too."""
        minutes = None if half_life is None else half_life / 60
        return cls(np.asarray(start, float) / 60, np.asarray(duration, float) / 60, minutes)

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, keep: slice | Array) -> "Frames":
        return Frames(self.start[keep], self.duration[keep], self.half_life)

    @property
    def end(self) -> Array:
        return self.start + self.duration

    @property
    def mid(self) -> Array:
        return self.start + self.duration / 2

    def past(self, t_star: float, at_least: int = 0) -> Array:
        """Which frames have their mid-time at or after `t_star`; there must be `at_least`."""
        late = self.mid >= t_star - 1e-9
        if late.sum() < at_least:
            raise DataError(
                f"t* = {t_star:g} min leaves {late.sum()} of the frames, which end at "
                f"{self.end[-1]:g} min, and the fit needs {at_least}; give an earlier --t-star"
            )
        return late

    def weights(self, scheme: Weights) -> Array:
        """The weight of each frame's squared residual.

        ``"counts"`` is duration times the fraction not yet decayed: the counts that a unit of
        decay-corrected activity gives.
        """
        if not isinstance(scheme, str):
            given = np.asarray(scheme, float)
            if given.shape != self.start.shape or not (np.isfinite(given) & (given >= 0)).all():
                raise UsageError(f"weights must be {len(self)} finite numbers, none below zero")
            return given
        remaining = 0.5 ** (self.mid / (self.half_life or np.inf))
        schemes = {
            "uniform": np.ones(len(self)),
            "duration": self.duration,
            "counts": self.duration * remaining,
        }
        if scheme not in schemes:
            raise UsageError(f"unknown weights {scheme!r}; choose from {', '.join(schemes)}")
        return schemes[scheme] / schemes[scheme].mean()

    @cached_property
    def integration_matrix(self) -> Array:
        """``(n, n)``: row i weights the frames into the integral from injection to mid-frame i.

        Gaps are bridged linearly between mid-times, the first from zero at injection.
        """
        n = len(self)
        gap_start = np.concatenate([[min(0.0, self.start[0])], self.end[:-1]])
        gap = self.start - gap_start
        before = np.concatenate([gap_start[:1], self.mid[:-1]])
        later_share = (gap_start + gap / 2 - before) / (self.mid - before)
        steps = np.diag(self.duration / 2 + gap * later_share)
        steps[np.arange(1, n), np.arange(n - 1)] = (
            self.duration[:-1] / 2 + (gap * (1 - later_share))[1:]
        )
        return np.cumsum(steps, axis=0)

    def integrate(self, curves: ArrayLike) -> Array:
        """The integral of ``(..., n_frames)`` curves from injection to each mid-frame."""
        return np.asarray(curves) @ self.integration_matrix.T

    def interpolate(self, curves: ArrayLike) -> tuple[Array, Array]:
        """A continuous, piecewise-linear curve that has the given mean in each frame.

        Returns
        -------
        time : (n_knots,) minutes, increasing from injection
        values : (..., n_knots), linear in `curves`
        """
        n = len(self)
        end = np.minimum(self.end, np.append(self.start[1:], np.inf))
        origin = min(0.0, self.start[0])
        anchors = np.concatenate([[origin], self.mid])
        units = np.eye(n + 1)[1:]
        left = np.array([np.interp(self.start, anchors, unit) for unit in units])
        right = np.array([np.interp(end, anchors, unit) for unit in units])
        if n > 1:
            right[:, -1] = 2 * np.eye(n)[-1] - left[:, -1]
        centre = 2 * np.eye(n) - (left + right) / 2
        time = np.append(origin, np.stack([self.start, (self.start + end) / 2, end], axis=1))
        knots = np.stack([left, centre, right], axis=2).reshape(n, -1)
        knots = np.concatenate([np.zeros((n, 1)), knots], axis=1)
        distinct = np.append(True, np.diff(time) > 1e-9)
        return time[distinct], np.asarray(curves) @ knots[:, distinct]
