"""The frames of one injection, from one run or several, on the clock that starts at injection."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.dataset.acquisition import Acquisition
from bids_petquant.kinetics.checks import ARRIVAL_SHARE
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_SLIVER = 5.0  # seconds: a frame that ends this soon after injection holds no tracer yet


@dataclass(frozen=True, eq=False)
class Timeline:
    """The frames that are used, out of all that the runs store."""

    frames: Frames
    used: Array
    """For each stored frame, whether it is one of `frames`."""
    early: Array
    """For each stored frame, whether it was dropped for ending before injection."""
    scale: Array
    """For each stored frame, the factor to Bq/mL decay-corrected to injection."""
    injection: float
    """In seconds on the first run's clock, which the outputs keep."""

    @property
    def numbers(self) -> Array:
        """What users call each frame: its place among the stored ones, from 1."""
        return np.flatnonzero(self.used) + 1

    def seconds(self, minutes: Array) -> Array:
        """Times since injection, on the clock of the files."""
        return np.round(np.asarray(minutes) * 60 + self.injection, 6)

    def check_injection(self, levels: Array) -> None:
        """Refuse a scan that has activity, by its mean in each stored frame, before injection."""
        before = np.nan_to_num(levels) * self.early
        if before.max() > ARRIVAL_SHARE * np.nanmax(levels[self.used]) > 0:
            raise DataError(
                f"frame {before.argmax() + 1} ends before the injection but holds tracer; "
                "correct this time, or FrameTimesStart",
                field="InjectionStart",
            )


def build_timeline(runs: Sequence[Acquisition], exclude: Collection[int] = ()) -> Timeline:
    """Join `runs`, leaving out the frames before injection and those numbered in `exclude`."""
    start = np.concatenate([run.since_injection for run in runs])
    duration = np.concatenate([run.duration for run in runs])
    if exclude and max(exclude) > len(start):
        raise UsageError(f"--exclude-frames names frame {max(exclude)}, but there are {len(start)}")
    end = start + duration
    wanted = ~np.isin(np.arange(len(start)) + 1, list(exclude))
    early = (start < 0) & (end < _SLIVER)
    used = wanted & ~early
    if not used.any():
        raise UsageError("no frame is left after the injection; check --exclude-frames")
    # All the tracer in a frame that spans the injection belongs to the part after it.
    after = np.where(used & (start < 0), end, duration)
    scale = np.concatenate([run.scale() for run in runs]) * duration / after
    frames = Frames.from_seconds(np.maximum(start, 0)[used], after[used], runs[0].half_life)
    return Timeline(frames, used, wanted & early, scale, runs[0].injection)
