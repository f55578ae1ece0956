"""From a noisy pose for each frame to the movements that the data prove."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bids_petquant.kinetics.fit import Array

_PROVEN, _LIKELY = 22.5, 12.6
"""Chi-squares of six parameters: what chance exceeds once in a thousand, and once in twenty."""

_SHARED = 0.4
"""The share of a frame's variance that comes from its contrast, which its neighbours have too."""

_LEAST_MOVE = 0.3
"""Millimetres. Correcting less gains nothing over the errors of estimating and interpolating."""


@dataclass(frozen=True, eq=False)
class _Run:
    """Frames that are taken to share one pose."""

    frames: list[int]
    precision: Array
    weighted: Array
    """The sum of each frame's precision times its pose."""

    def __add__(self, other: "_Run") -> "_Run":
        return _Run(
            self.frames + other.frames,
            self.precision + other.precision,
            self.weighted + other.weighted,
        )

    @property
    def pose(self) -> Array:
        return np.linalg.solve(self.precision, self.weighted)

    @property
    def covariance(self) -> Array:
        return np.linalg.inv(self.precision) * (1 + _SHARED * (len(self.frames) - 1))


def pool_poses(poses: Array, precisions: Array, weights: Array) -> tuple[Array, Array]:
    """Give one pose to each run of frames that do not differ.

    To leave the usual pose takes proof, since the frame will be interpolated. Frames that have left
    it are interpolated anyway, and follow smaller movements.

    Parameters
    ----------
    poses : (n, 6) mm
    precisions : (n, 6, 6), the inverses of their covariances
        A frame with zeros has no estimate, and takes the pose of the nearest that has.
    weights : (n,), how much each frame counts towards the usual pose

    Returns
    -------
    pooled : (n, 6)
    usual : (n,) bool, the frames in the pose that is nearest to all the others
    """
    known = np.flatnonzero(precisions.any(axis=(1, 2)))
    alone = {int(i): _Run([int(i)], precisions[i], precisions[i] @ poses[i]) for i in known}
    runs = _merged(list(alone.values()), _PROVEN)
    usual = min(runs, key=lambda run: weights[known] @ _distance(poses[known] - run.pose))
    alike = [run for run in runs if run is not usual and _contrast(run, usual, _PROVEN) <= 1]
    usual = sum(alike, usual)
    pooled = np.tile(usual.pose, (len(poses), 1))
    for run in runs:
        if run.frames[0] not in usual.frames:
            for part in _merged([alone[frame] for frame in run.frames], _LIKELY):
                pooled[part.frames] = part.pose
    nearest = known[np.abs(np.arange(len(poses))[:, None] - known).argmin(axis=1)]
    return pooled[nearest], np.isin(nearest, usual.frames)


def _merged(runs: list[_Run], chi_square: float) -> list[_Run]:
    """Join neighbouring runs, the most alike first, until all that are left differ."""
    gaps = [_contrast(one, other, chi_square) for one, other in pairwise(runs)]
    while gaps and min(gaps) <= 1:
        i = int(np.argmin(gaps))
        runs[i : i + 2] = [runs[i] + runs[i + 1]]
        del gaps[i]
        for j in range(max(i - 1, 0), min(i + 1, len(gaps))):
            gaps[j] = _contrast(runs[j], runs[j + 1], chi_square)
    return runs


def _contrast(one: _Run, other: _Run, chi_square: float) -> float:
    """Above 1 where two poses differ by more than `chi_square`, and by enough to matter."""
    change = one.pose - other.pose
    evidence = change @ np.linalg.solve(one.covariance + other.covariance, change)
    return float(min(evidence / chi_square, (_distance(change) / _LEAST_MOVE) ** 2))


def _distance(change: Array) -> Array:
    """How far ``(..., 6)`` changes of pose move a brain's voxels, in mm (root mean square)."""
    return np.sqrt(change**2 @ [1, 1, 1, 2 / 3, 2 / 3, 2 / 3])
