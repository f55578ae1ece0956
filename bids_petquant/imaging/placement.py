"""How well labels sit on a PET image, and whether they would sit better elsewhere."""

from collections.abc import Sequence

import numpy as np

from bids_petquant.imaging.resample import Volume, move_points
from bids_petquant.kinetics.fit import Array

_SAMPLES = 20_000  # voxels of the head: enough to place a brain to a millimetre
_FINEST_STEP = 2.0  # mm
_FARTHEST = 40.0  # mm
_CLEARLY_BETTER = 0.98  # of the variance that the labels leave unexplained


class Placement:
    """The labels as a piecewise-constant model of the `image` within the `head`, on one grid."""

    def __init__(self, labels: Volume, image: Array, head: Array) -> None:
        step = max(1, round((np.count_nonzero(head) / _SAMPLES) ** (1 / 3)))
        voxels = np.array(np.nonzero(head[::step, ::step, ::step])) * step
        self._labels, self._values = labels, image[tuple(voxels)].astype(float)
        self._points = move_points(voxels.astype(float), (labels.affine,))
        self.misfit = self._misfit(np.eye(4))

    def _misfit(self, matrix: Array) -> float:
        """What is left unexplained if `matrix` takes each of the image's points to its label."""
        moved = move_points(self._points, (np.linalg.inv(self._labels.affine) @ matrix,))
        limits = np.array(self._labels.data.shape)[:, None] - 1
        found = self._labels.data[tuple(np.clip(np.rint(moved), 0, limits).astype(int))]
        _, owner = np.unique(found, return_inverse=True)
        means = np.bincount(owner, self._values) / np.bincount(owner)
        return float(np.sum((self._values - means[owner]) ** 2))

    def best(self, matrices: Sequence[Array] | Array) -> Array | None:
        """The one of `matrices` under which the labels fit clearly best, if any."""
        misfits = [self._misfit(matrix) for matrix in matrices]
        better = min(misfits, default=np.inf) < _CLEARLY_BETTER * self.misfit
        return matrices[int(np.argmin(misfits))] if better else None

    def offset(self) -> float:
        """The millimetres that the labels lie from the nearest place where they fit best."""
        sizes = np.maximum(self._labels.voxel_size, _FINEST_STEP)
        axes = self._labels.affine[:3, :3] / self._labels.voxel_size * sizes
        here, least = np.eye(4), self.misfit
        while np.linalg.norm(here[:3, 3]) < _FARTHEST:
            tries = np.array([here] * 6)
            tries[:, :3, 3] += np.concatenate([axes.T, -axes.T])
            misfits = [self._misfit(matrix) for matrix in tries]
            if min(misfits) >= least:
                break
            here, least = tries[np.argmin(misfits)], min(misfits)
        return float(np.linalg.norm(here[:3, 3])) * (least < _CLEARLY_BETTER * self.misfit)

    def is_mirrored(self) -> bool:
        """Whether the labels fit far better back to front or upside down."""
        centre = np.average(self._points, axis=1, weights=np.maximum(self._values, 0) ** 2)
        labelled = np.array(np.nonzero(self._labels.data[::2, ::2, ::2])) * 2.0
        theirs = move_points(labelled.mean(axis=1), (self._labels.affine,))
        for axis in (1, 2):
            mirror = np.eye(4)
            mirror[axis, axis], mirror[axis, 3] = -1, centre[axis] + theirs[axis]
            if self._misfit(mirror) < 0.8 * self.misfit:
                return True
        return False
