"""The faults that frame lists have in real sidecars."""

from collections.abc import Iterator

import numpy as np

from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import ROUNDING

TOLERANCE = ROUNDING * 60  # seconds by which two statements of one time may differ
_LONGEST_SCAN = 30_000  # seconds: over eight hours
_SHORTEST_SCAN = 200  # seconds, for a dynamic scan with any radionuclide but the briefest
_BRIEF_HALF_LIFE = 900  # seconds
DAY = 86_400


def timing_faults(
    start: Array, duration: Array, half_life: float | None
) -> Iterator[tuple[str, str]]:
    """Each field at fault, with what is wrong and how to mend it. Times are in seconds."""
    steps = np.diff(start)
    wraps = bool((steps < -DAY / 2).any() and start.max() < DAY)
    span = max(duration.sum(), 0 if wraps else np.ptp(start))
    if len(start) != len(duration):
        yield (
            "FrameDuration",
            f"has {len(duration)} values and FrameTimesStart has {len(start)}; give one of each "
            "for every frame",
        )
    elif len(start) > 2 and _close(duration[:-1], start[1:]) and not _close(duration[:-1], steps):
        yield (
            "FrameDuration",
            "holds the frames' end times; give durations, or set frame_duration_holds_end_times "
            "= true in a --config-file",
        )
        return
    if (duration <= 0).any():
        frame = int(np.argmax(duration <= 0))
        yield (
            "FrameDuration",
            f"frame {frame + 1} lasts {duration[frame]:g} s; give its true length",
        )
    if (steps <= 0).any():
        frame = int(np.argmax(steps <= 0)) + 1
        cause = "; the clock seems to wrap at midnight" if wraps else ""
        yield (
            "FrameTimesStart",
            f"frame {frame + 1} starts at {start[frame]:g} s, not after frame {frame} at "
            f"{start[frame - 1]:g} s{cause}; give increasing seconds from TimeZero",
        )
    if span > _LONGEST_SCAN:
        field = "FrameDuration" if duration.sum() > _LONGEST_SCAN else "FrameTimesStart"
        yield field, f"the scan would last {span / 3600:.0f} hours; give seconds, not milliseconds"
    elif span < _SHORTEST_SCAN and len(start) > 3 and (half_life or 0) > _BRIEF_HALF_LIFE:
        yield "FrameDuration", f"the scan would last {span:g} s; give seconds, not minutes"
    elif len(start) == len(duration) and (steps > 0).all() and not _close(steps, duration[:-1]):
        yield from _seams(steps, duration)


def _seams(steps: Array, duration: Array) -> Iterator[tuple[str, str]]:
    """Frames that do not meet: real gaps, or a list that means something else."""
    overlap = duration[:-1] - steps
    if len(steps) > 2 and _close(steps, (duration[:-1] + duration[1:]) / 2):
        yield "FrameTimesStart", "holds the frames' mid-times; subtract half of each duration"
    elif len(steps) > 2 and _close(steps, duration[1:]):
        yield "FrameTimesStart", "holds the frames' end times; subtract each duration"
    elif len(steps) > 2 and np.median(steps) > 30 * np.median(duration) > 0:
        yield "FrameDuration", "the frames cover under 4% of the scan; give both lists in seconds"
    elif (overlap > TOLERANCE).any():
        frame = int(np.argmax(overlap > TOLERANCE))
        yield (
            "FrameDuration",
            f"frame {frame + 1} runs {overlap[frame]:g} s into the next; make the durations "
            "agree with FrameTimesStart",
        )


def _close(one: Array, other: Array) -> bool:
    return bool((np.abs(one - other) <= TOLERANCE).all())
