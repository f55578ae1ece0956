"""From a noisy pose for each frame to the few movements that the data prove."""

import numpy as np

from bids_petquant.kinetics.fit import Array

_SIGNIFICANT = 22.5
"""The chi-square of six parameters that chance exceeds once in a thousand times."""

_SHARED = 0.4
"""The share of a frame's variance that comes from its contrast, which its neighbours have too."""

_LEAST_MOVE = 0.3
"""Millimetres. Correcting less gains nothing over the error of the estimate and of interpolation."""


def pool_poses(poses: Array, precisions: Array, weights: Array) -> tuple[Array, Array]:
    """Give one pose to each run of frames that do not differ significantly.

    Parameters
    ----------
    poses : (n, 6) mm
    precisions : (n, 6, 6), the inverses of their covariances; zero where there is no estimate
    weights : (n,), how much each frame counts towards the usual pose

    Returns
    -------
    pooled : (n, 6)
    usual : (n,) bool, the frames in the pose that the head held for most of `weights`
    """
    known = precisions.any(axis=(1, 2))
    runs = [[int(frame)] for frame in np.flatnonzero(known)]

    def mean(frames: list[int]) -> tuple[Array, Array]:
        covariance = np.linalg.inv(precisions[frames].sum(axis=0))
        pose = covariance @ np.einsum("nij,nj->i", precisions[frames], poses[frames])
        return pose, covariance * (1 + _SHARED * (len(frames) - 1))

    def evidence(one: list[int], other: list[int]) -> float:
        """Above 1 where the two poses differ significantly, and by enough to matter."""
        (a, spread_a), (b, spread_b) = mean(one), mean(other)
        chi_square = (a - b) @ np.linalg.solve(spread_a + spread_b, a - b)
        return float(min(chi_square / _SIGNIFICANT, (distance(a - b) / _LEAST_MOVE) ** 2))

    gaps = [evidence(runs[i], runs[i + 1]) for i in range(len(runs) - 1)]
    while gaps and min(gaps) <= 1:
        i = int(np.argmin(gaps))
        runs[i] += runs.pop(i + 1)
        del gaps[i]
        for j in range(max(i - 1, 0), min(i + 1, len(gaps))):
            gaps[j] = evidence(runs[j], runs[j + 1])

    main = max(runs, key=lambda run: weights[run].sum())
    same = [frame for run in runs if evidence(run, main) <= 1 for frame in run]
    pooled = np.empty_like(poses)
    for frames in (*runs, same):
        pooled[frames] = mean(frames)[0]
    nearest = np.flatnonzero(known)[
        np.abs(np.arange(len(poses))[:, None] - np.flatnonzero(known)).argmin(axis=1)
    ]
    return pooled[nearest], np.isin(nearest, same)


def distance(pose: Array) -> float:
    """The root mean square displacement of a brain's voxels, in mm, for a pose's parameters."""
    return float(np.sqrt(pose[:3] @ pose[:3] + 2 / 3 * pose[3:] @ pose[3:]))
