"""Choosing t* from the data, and how much the result depends on t* and k2'."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.fit import Array, Fit
from bids_petquant.kinetics.frames import Frames

POOL_REGIONS = 3
POOL_VOLUME = 15.0
"""A pool grows to this many regions and millilitres (about the striatum), to average out noise."""

EARLIEST, LATEST, LAST_CHECKED = 1 / 6, 1 / 2, 2 / 3
"""Shares of the scan's length. Before the first, blood still shapes some voxels' curves; past the
second, too little is left to fit voxels; past the third, too little to fit even a pooled curve."""

MIN_FRAMES = 4

DRIFT, NOISY_DRIFT = 0.02, 0.04
"""The change with a later t* that counts as none, well under test-retest variation; and the most
that noise may excuse, or a noisy curve would hide a steady drift and get an early t*."""

NEARBY_T_STAR = 1 / 3
NEARBY_K2PRIME = 1 / 4
"""Relative changes, about as large as the disagreement between studies of one tracer."""


class Choice(NamedTuple):
    """A value chosen from the data, and a record of how, ready for a JSON sidecar."""

    value: float | None
    record: dict[str, Any]


class Pools(NamedTuple):
    """Mean curves of regions, weighted by volume where that is known."""

    highest: Array
    members: Array
    """The rows that make up `highest`."""
    everything: Array


def pool_regions(
    frames: Frames,
    tacs: ArrayLike,
    volumes: ArrayLike | None = None,
    eligible: ArrayLike | None = None,
    baseline: float = 0.0,
) -> Pools:
    """Pool the regions with the largest areas under their curves, and pool them all.

    A region joins the first pool only if it rises at least half as far above the area `baseline`
    as the highest does.
    """
    tacs = np.asarray(tacs, float).reshape(-1, len(frames))
    area = tacs @ frames.duration
    size = np.ones(len(tacs)) if volumes is None else np.asarray(volumes, float)
    usable = np.isfinite(area) & (area > 0) & (size > 0)
    rows = np.flatnonzero(usable if eligible is None else usable & np.asarray(eligible, bool))
    if not len(rows):
        raise DataError("no region has a curve to choose from; give --t-star and --k2prime")
    rows = rows[np.argsort(-area[rows], kind="stable")]
    enough = POOL_REGIONS
    top = area[rows[0]]
    if volumes is not None:
        running = np.cumsum(size[rows])
        enough = max(enough, int(np.searchsorted(running, POOL_VOLUME)) + 1)
        # A speck of a region, perhaps a vessel or noise, must not set the standard.
        top = area[rows[min(int(np.searchsorted(running, POOL_VOLUME / 10)), len(rows) - 1)]]
    members = rows[:enough][area[rows[:enough]] >= min(top, (top + baseline) / 2)]
    highest, everything = (np.average(tacs[r], axis=0, weights=size[r]) for r in (members, rows))
    return Pools(highest, members, everything)


def choose_t_star(
    frames: Frames,
    tacs: ArrayLike,
    fit: Callable[..., Fit],
    outcome: str,
    *,
    volumes: ArrayLike | None = None,
    eligible: ArrayLike | None = None,
) -> Choice:
    """The earliest frame start from which a later t* no longer changes the outcome.

    The rule looks at two pooled curves, of the highest regions and of all, and allows each a
    change of `DRIFT` or two standard errors, up to `NOISY_DRIFT`. If none passes, t* is the latest
    candidate.

    Parameters
    ----------
    tacs : (n_regions, n_frames)
    fit
        ``fit(curves, t_star, errors=True)`` runs the model.
    outcome
        The parameter to watch.
    volumes : (n_regions,) millilitres, optional
    eligible : (n_regions,) booleans, optional
    """
    pools = pool_regions(frames, tacs, volumes, eligible)
    curves = np.array([pools.highest, pools.everything])
    starts = frames.start[: max(len(frames) - MIN_FRAMES + 1, 0)]
    starts = starts[(starts >= 0) & (starts <= LAST_CHECKED * frames.end[-1] + 1e-9)]
    if not len(starts):
        raise DataError(f"t* cannot be chosen from these {len(frames)} frames; give --t-star")
    starts = starts[starts >= min(EARLIEST * frames.end[-1] - 1e-9, starts[-1])]

    tried, fits = [], []
    for start in starts.tolist():
        try:
            fits.append(fit(curves, start, errors=True))
            tried.append(start)
        except DataError:
            # The input may end before the scan does, which leaves a late t* too few frames.
            if not fits:
                raise
            break
    # BPND can be zero, so its changes are judged on the scale of the DVR.
    watched = "DVR" if outcome == "BPND" else outcome
    values = np.array([each[watched] for each in fits])
    errors = np.array([each.se[watched] for each in fits])
    allowed = np.clip(
        np.nan_to_num(2 * errors), DRIFT * np.abs(values), NOISY_DRIFT * np.abs(values)
    )
    n_candidates = max(int(np.searchsorted(tried, LATEST * frames.end[-1] + 1e-9)), 1)
    stable = [
        i
        for i in range(n_candidates)
        if np.isfinite(values[i]).all() and not (np.abs(values[i:] - values[i]) > allowed[i:]).any()
    ]
    t_star = tried[stable[0] if stable else n_candidates - 1]
    # Late candidates have little after them to differ from, so their drift is judged by its rate.
    first = tried.index(t_star)
    span = np.log(tried[-1] / t_star) / np.log(2) if t_star else 1.0
    drifts = (np.abs(values[-1] - values[first]) > min(span, 1) * allowed[-1]).any()
    record = {
        "Method": f"earliest time from which {watched} of pooled curves changes by at most "
        f"{DRIFT:.0%}, or two standard errors up to {NOISY_DRIFT:.0%}",
        "Stable": bool(stable) and not drifts,
        "Tried": tried,
        "HighestRegions": [json_number(value) for value in values[:, 0]],
        "AllRegions": [json_number(value) for value in values[:, 1]],
    }
    return Choice(t_star, record)


def sensitivity(
    frames: Frames,
    fit: Callable[..., Fit],
    outcome: str,
    *,
    t_star: float | None = None,
    k2prime: float | None = None,
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The change in the outcome under a nearby t* and k2'.

    ``fit(**changed)`` runs the model on the regional curves with some options changed. Leave out
    whichever of `t_star` and `k2prime` it does not take. A t* with too few frames is skipped.

    Returns
    -------
    columns
        Such as ``BPND-change-tstar-later``: each region's change, in the outcome's units.
    record
        For each change, the value tried and the median and largest change over regions.
    """
    changes: dict[tuple[str, str], dict[str, float]] = {}
    if t_star:
        # Each moves by at least one frame.
        late = frames.past(t_star)
        if not late.all():
            earlier = min(t_star * (1 - NEARBY_T_STAR), frames.mid[~late][-1])
            changes["tstar-earlier", "EarlierTStar"] = {"t_star": max(float(earlier), 0.0)}
        later = max(t_star * (1 + NEARBY_T_STAR), *frames.end[late][:1], 0.0)
        changes["tstar-later", "LaterTStar"] = {"t_star": float(later)}
    if k2prime:
        changes["k2prime-lower", "LowerK2Prime"] = {"k2prime": k2prime * (1 - NEARBY_K2PRIME)}
        changes["k2prime-higher", "HigherK2Prime"] = {"k2prime": k2prime * (1 + NEARBY_K2PRIME)}

    columns, record = {}, {}
    baseline = fit()[outcome]
    for (column, key), changed in changes.items():
        try:
            change = fit(**changed)[outcome] - baseline
        except DataError:
            continue
        columns[f"{outcome}-change-{column}"] = change
        known = np.atleast_1d(change)[np.isfinite(np.atleast_1d(change))]
        if known.size:
            record[key] = {
                "Value": float(*changed.values()),
                "MedianChange": float(np.median(known)),
                "LargestChange": float(known[np.abs(known).argmax()]),
            }
    return columns, record


def json_number(value: Array | float) -> float | None:
    """A plain number, or None for the NaN that JSON cannot hold."""
    return float(value) if np.isfinite(value) else None
