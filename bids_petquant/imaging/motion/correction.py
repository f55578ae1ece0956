"""The head's pose in each frame, and the image with the head held still."""

from dataclasses import dataclass

import numpy as np

from bids_petquant.core.threads import map_threads
from bids_petquant.imaging.interpolation import cubic, linear
from bids_petquant.imaging.registration.filters import repeatable
from bids_petquant.imaging.resample import Grid
from bids_petquant.kinetics.fit import Array

_POWER_RADIUS = 50.0
"""Millimetres: the sphere on which framewise displacement measures turns, as in fMRIPrep."""


@dataclass(frozen=True, eq=False)
class Motion:
    """Where the head was in each frame, against the pose that it held for most of the scan."""

    matrices: Array
    """``(n, 4, 4)``: from a point of the head in that pose to where it was in each frame."""
    estimated: Array
    """``(n,)``: False for a frame with too little in it, which takes a neighbour's pose."""
    centre: Array
    """The point of the head, in mm, whose shifts are tabulated."""
    measured: Array | bool = True
    """The voxels of the raw image that hold data, rather than zeros in every frame."""

    @property
    def moved(self) -> Array:
        """``(n,)``: the frames that are resampled. All others stay as they are, bit for bit."""
        return (self.matrices != np.eye(4)).any(axis=(1, 2))

    def table(self) -> dict[str, Array]:
        """Shifts (mm) and turns (radians, about x, then y, then z), as fMRIPrep names them."""
        rotations = self.matrices[:, :3, :3]
        shifts = rotations @ self.centre + self.matrices[:, :3, 3] - self.centre
        turns = np.column_stack([
            np.arctan2(rotations[:, 2, 1], rotations[:, 2, 2]),
            0.0 - np.arcsin(rotations[:, 2, 0]),
            np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0]),
        ])  # fmt: skip
        steps = np.abs(np.diff(np.hstack([shifts, _POWER_RADIUS * turns]), axis=0, prepend=np.nan))
        return {
            **{f"trans_{axis}": column for axis, column in zip("xyz", shifts.T, strict=True)},
            **{f"rot_{axis}": column for axis, column in zip("xyz", turns.T, strict=True)},
            "framewise_displacement": steps.sum(axis=1),
            "motion_estimated": self.estimated.astype(int),
            "motion_corrected": self.moved.astype(int),
        }

    def always_seen(self, grid: Grid) -> Array:
        """The voxels of the corrected image that no frame moved out of the field of view."""
        seen = np.broadcast_to(self.measured, grid.shape).copy()
        share, points = seen.astype(np.float32), grid.points()
        for matrix in np.unique(self.matrices[self.moved], axis=0):
            seen &= linear(share, np.linalg.inv(grid.affine) @ matrix, points, margin=-0.5) > 0.99
        return seen


@repeatable
def apply_motion(data: Array, affine: Array, motion: Motion, out: Array) -> None:
    """Write ``(X, Y, Z, n_frames)`` `data` into `out`, which may be `data`, without the motion.

    A frame is interpolated once, by a cubic kernel, which blurs far less than linear interpolation.
    What it did not see (`Motion.always_seen`) is filled from the nearest voxel that it did.
    """

    def correct(frame: int) -> None:
        if motion.moved[frame]:
            to_voxels = np.linalg.inv(affine) @ motion.matrices[frame] @ affine
            out[..., frame] = cubic(data[..., frame], to_voxels)
        elif out is not data:
            out[..., frame] = data[..., frame]

    map_threads(correct, range(data.shape[3]))
