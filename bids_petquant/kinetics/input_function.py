"""The arterial input function, as the models take it."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

MAX_EXTRAPOLATION = 0.1
"""A frame is covered if it ends at most this fraction later than the blood."""


class InputFunction:
    """Blood curves that are straight between their samples, and level after the last.

    Parameters
    ----------
    time : (n_samples,) minutes since injection, increasing
        Curves whose first sample is after injection rise to it from zero at injection.
    plasma : (n_samples,)
        Activity of the parent tracer in plasma, in the tissue's unit and decay state.
    whole_blood : (n_samples,), optional
        For the blood in the tissue's vessels. Without it `plasma` stands in.
    measured_until : minutes, optional
        Where measurements end and extrapolation begins; by default the last sample.

    Examples
    --------
    >>> blood = InputFunction.from_seconds([0, 60, 240], [0, 6, 0])
    >>> blood.integral([1, 4])
    array([ 3., 12.])
    >>> blood.shifted(1).plasma_means(Frames([0, 1], [1, 1]))
    array([0., 3.])
    """

    def __init__(
        self,
        time: ArrayLike,
        plasma: ArrayLike,
        whole_blood: ArrayLike | None = None,
        measured_until: float | None = None,
    ) -> None:
        blood = plasma if whole_blood is None else whole_blood
        columns = [np.asarray(column, float) for column in (time, plasma, blood)]
        if any(c.ndim != 1 or len(c) < 2 or c.shape != columns[0].shape for c in columns):
            raise DataError("an input function needs two or more times, and one value for each")
        table = np.array(columns)
        if not np.isfinite(table).all() or (np.diff(table[0]) <= 0).any():
            raise DataError("an input function needs finite values, and times that increase")
        if not (table[1:].max(axis=1) > 0).all():
            raise DataError("the input function is nowhere above zero")
        if table[0, 0] > 0:
            table = np.insert(table, 0, 0.0, axis=1)
        self.time: Array = table[0]
        self.plasma: Array = table[1]
        self.whole_blood: Array = table[2]
        self.measured_until = float(self.time[-1] if measured_until is None else measured_until)

    @classmethod
    def from_seconds(
        cls, time: ArrayLike, plasma: ArrayLike, whole_blood: ArrayLike | None = None
    ) -> Self:
        """An input function from times in seconds since injection."""
        return cls(np.asarray(time, float) / 60, plasma, whole_blood)

    def shifted(self, delay: float) -> Self:
        """The curves ``C(t - delay)``: a positive delay, in minutes, makes the blood later."""
        if not np.isfinite(delay):
            raise UsageError(f"the delay must be a number of minutes, not {delay}")
        moved = object.__new__(type(self))
        moved.time, moved.plasma, moved.whole_blood = (
            self.time + delay,
            self.plasma,
            self.whole_blood,
        )
        moved.measured_until = self.measured_until + delay
        return moved

    def covers(self, frames: Frames) -> Array:
        """Which frames need no more than `MAX_EXTRAPOLATION` past the measured blood."""
        return frames.end <= self.measured_until * (1 + MAX_EXTRAPOLATION) + 1e-9

    def framed(self, frames: Frames) -> FramedCurve:
        """The plasma curve, ready to be convolved."""
        return FramedCurve.of(frames, self.time, self.plasma)

    def plasma_means(self, frames: Frames) -> Array:
        """``(n_frames,)``: the mean of parent plasma over each frame."""
        return self.framed(frames).means()

    def blood_means(self, frames: Frames) -> Array:
        """``(n_frames,)``: the mean of whole blood over each frame."""
        return FramedCurve.of(frames, self.time, self.whole_blood).means()

    def integral(self, time: ArrayLike) -> Array:
        """The integral of parent plasma up to each `time`."""
        until = np.maximum(np.asarray(time, float), self.time[0])
        knots = np.union1d(self.time, until)
        values = np.interp(knots, self.time, self.plasma)
        total = np.append(0.0, np.cumsum(np.diff(knots) * (values[1:] + values[:-1]) / 2))
        return total[np.searchsorted(knots, until)]
