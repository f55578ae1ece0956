"""The checks on a scan's curves, in the words of its files: ``--check`` and a run share them."""

from collections.abc import Iterable

import numpy as np

from bids_petquant.core.anatomy import tissue
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.names import sibling
from bids_petquant.dataset.timeline import Timeline
from bids_petquant.kinetics.checks import before_steps, check_order, find_steps, typical_curve
from bids_petquant.kinetics.fit import Array
from bids_petquant.planning.plan import Blood, Pet

_BLOOD_OVER_TISSUE = (0.05, 300)  # from late samples alone to a tracer that barely enters the brain


def table_curves(pet: Pet, timeline: Timeline) -> Array:
    """``(n_regions, n_frames)`` in Bq/mL, from the tables of every run."""
    stored = np.concatenate([table.values for table in pet.tables], axis=1) * timeline.scale
    timeline.check_injection(np.nan_to_num(stored).mean(axis=0))
    return stored[:, timeline.used]


def of_tissue(names: Iterable[str], *kinds: str) -> Array:
    """Which regions are of these kinds; all, if none is."""
    chosen = np.array([tissue(name) in kinds for name in names], bool)
    return chosen | ~chosen.any()


def brain_curve(names: Iterable[str], curves: Array) -> Array:
    """The shape that is typical of the brain's regions."""
    return typical_curve(
        curves[of_tissue(names, "grey", "white") & np.isfinite(curves).all(axis=1)]
    )


def check_curve(timeline: Timeline, typical: Array) -> tuple[Array, list[str]]:
    """Which frames precede any sudden step in the `typical` curve, and a warning for each step."""
    frames = timeline.frames
    check_order(frames, typical)
    steps = find_steps(frames, typical)
    warnings = [
        f"most regions {'fall' if step.ratio < 1 else 'rise'} by {abs(step.ratio - 1):.0%} in a "
        f"sudden step at frame {timeline.numbers[step.frame]} "
        f"({timeline.seconds(frames.start[step.frame]):g} s), as after movement or a restart; "
        "check the frames from there on, and leave bad ones out with --exclude-frames"
        for step in steps
    ]
    return before_steps(frames, steps), warnings


def check_blood_level(blood: Blood, curves: Array) -> None:
    """Refuse blood whose peak is out of all proportion to the tissue's, as with a wrong unit."""
    columns = [c for r in blood.recordings for c in (r.plasma, r.whole_blood) if c is not None]
    columns += [blood.finished.plasma] if blood.finished else []
    tissue_peak = np.median(curves[np.isfinite(curves).all(axis=1)].max(axis=1))
    for peak in map(np.nanmax, columns):
        if not _BLOOD_OVER_TISSUE[0] < peak / tissue_peak < _BLOOD_OVER_TISSUE[1]:
            raise DataError(
                f"the blood peaks at {peak:.3g} Bq/mL and the brain at {tissue_peak:.3g}, so one "
                "of their units is wrong; correct the sidecar, or override it under "
                "[blood_sidecar] or [sidecar] in a --config-file",
                sibling(blood.files[-1], ".json"),
                "Units",
            )
