"""The checks on a scan's curves, in the words of its files: ``--check`` and a run share them."""

from collections.abc import Iterable

import numpy as np

from bids_petquant.core.anatomy import tissue
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.names import sibling
from bids_petquant.dataset.timeline import Timeline
from bids_petquant.kinetics.checks import (
    before_steps,
    check_order,
    find_empty,
    find_steps,
    typical_curve,
)
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.planning.plan import Blood, Pet

_TISSUE_OVER_BLOOD = (0.06, 60)  # in area: from little more than the blood in it, to any tracer's


def table_curves(pet: Pet, timeline: Timeline) -> Array:
    """``(n_regions, n_frames)`` in Bq/mL, from the tables of every run."""
    stored = np.concatenate([table.values for table in pet.tables], axis=1) * timeline.scale
    timeline.check_injection(np.nan_to_num(stored).mean(axis=0))
    stored[~stored.any(axis=1)] = np.nan  # how some tools write a label with no voxels
    return stored[:, timeline.used]


def of_tissue(names: Iterable[str], *kinds: str) -> Array:
    """Which regions are of these kinds; all, if none is."""
    chosen = np.array([tissue(name) in kinds for name in names], bool)
    return chosen | ~chosen.any()


def brain_curves(names: Iterable[str], curves: Array) -> Array:
    """The complete curves of the brain's regions."""
    return curves[of_tissue(names, "grey", "white") & np.isfinite(curves).all(axis=1)]


def check_curves(timeline: Timeline, brain: Array) -> tuple[Array, list[str]]:
    """Which frames precede any sudden step in the `brain` curves, and a warning for each step."""
    frames, typical = timeline.frames, typical_curve(brain)
    check_order(frames, typical)
    if (empty := find_empty(typical)) is not None:
        raise DataError(
            f"frame {timeline.numbers[empty]} is empty, in a sudden step from the one before; "
            "leave it out with --exclude-frames"
        )
    steps = find_steps(frames, brain)
    warnings = [
        f"most regions {'fall' if step.ratio < 1 else 'rise'} by {abs(step.ratio - 1):.0%} in a "
        f"sudden step at frame {timeline.numbers[step.frame]} "
        f"({timeline.seconds(frames.start[step.frame]):g} s), as after movement or a restart; "
        "check the frames from there on, and leave bad ones out with --exclude-frames"
        for step in steps
    ]
    return before_steps(frames, steps), warnings


def check_blood_level(blood: Blood, frames: Frames, brain: Array) -> None:
    """Refuse blood that is out of all proportion to the `brain` curves, as with a wrong unit."""
    series = [(r.time, c) for r in blood.recordings for c in (r.plasma, r.whole_blood)]
    series += [(blood.finished.time, blood.finished.whole_blood)] if blood.finished else []
    measured = [(t[np.isfinite(c)], c[np.isfinite(c)]) for t, c in series if c is not None]
    longest = max(time[-1] for time, _ in measured)
    for time, values in measured:
        if len(time) < 2 or time[-1] < longest / 2:
            continue  # the brain has had no time to fill
        tissue = np.interp(time, frames.mid, np.median(brain, axis=0))
        ratio = np.trapezoid(tissue, time) / np.trapezoid(values, time)
        if not _TISSUE_OVER_BLOOD[0] < ratio < _TISSUE_OVER_BLOOD[1]:
            raise DataError(
                f"the brain holds {ratio:.2g} times the blood's activity, so one of their units "
                "is wrong; correct the sidecar, or override it under [blood_sidecar] or [sidecar] "
                "in a --config-file",
                sibling(blood.files[-1], ".json"),
                "Units",
            )
