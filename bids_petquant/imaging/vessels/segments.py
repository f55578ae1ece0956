"""Short, nearly straight pieces of vessel, and the voxels around each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from bids_petquant.imaging.separable import bounding_box
from bids_petquant.imaging.stc import FWHM_PER_SIGMA
from bids_petquant.kinetics.fit import Array

HALF_LENGTH = 9.0
"""In mm. Over twice this, a cubic follows a vessel's course."""
_SPACING = 13.0
_MOST_SEGMENTS = 72
_SMALLEST_VOXEL_MM3 = 5.0
_MOST_VOXELS = 1300
"""Finer voxels, or more in a patch, are merged. That bounds the cost, and its blur is known."""
_RIDGE_SIGMA = 2.5
"""In mm: the least scale at which the curvature of the image is taken."""
_FLANK = 0.6
"""A ridge under this share of the brightest value near it is a ripple on that vessel's flank."""
_NEIGHBOUR = 0.35
"""A neighbouring ridge above this share of a segment's height is kept out of its patch."""
_WIDEST_RADIUS = 6.0
"""In mm, of a sinus. A patch reaches one FWHM further."""


class Grid:
    """The part of the scan around `region`, with fine voxels merged. Positions are in mm."""

    def __init__(self, region: Array, voxel_size: Array, fwhm: Array) -> None:
        self.radius = _WIDEST_RADIUS + 0.9 * float(fwhm.mean())
        self._box = bounding_box(region, (self.radius + HALF_LENGTH) / voxel_size)
        self._merged = np.ones(3, int)
        self.patch_volume = 2 * np.pi * self.radius**2 * HALF_LENGTH
        smallest = max(_SMALLEST_VOXEL_MM3, self.patch_volume / _MOST_VOXELS)
        while (voxel_size * self._merged).prod() < smallest:
            self._merged[np.argmin(voxel_size * self._merged)] += 1
        self.size: Array = voxel_size * self._merged
        self.shape = tuple(np.array(region[self._box].shape) // self._merged)
        # The variance of the blur along each axis, with that of averaging over a voxel.
        self.blur: Array = (fwhm / FWHM_PER_SIGMA) ** 2 + self.size**2 / 12
        corner = np.array([side.start for side in self._box])
        self.scanner_axis: Array = ((np.array(region.shape) / 2 - corner) * voxel_size)[:2]

    def take(self, image: Array) -> Array:
        """A 3-D image of the whole scan, on this grid."""
        part = image[self._box]
        total = np.zeros(self.shape, np.float32, order="F")
        for offset in np.ndindex(*self._merged):
            every = zip(offset, self.shape, self._merged, strict=True)
            total += part[tuple(slice(first, n * step, step) for first, n, step in every)]
        return total / np.float32(self._merged.prod())


@dataclass(frozen=True, eq=False)
class Patch:
    """The voxels around one segment."""

    centre: Array
    axes: Array
    """``(3, 3)``: two unit vectors across the vessel, then one along it."""
    voxels: Array
    """``(n, 3)`` indices."""
    grid: Grid

    @cached_property
    def position(self) -> Array:
        """``(n, 3)``: of each voxel along `axes`, from `centre`."""
        return (self.voxels * self.grid.size - self.centre) @ self.axes.T

    @cached_property
    def unblur(self) -> Array:
        """``(2, 2)``: the inverse root of the covariance of the stated blur across the vessel."""
        return np.linalg.inv(np.linalg.cholesky(self.axes[:2] * self.grid.blur @ self.axes[:2].T))

    def of(self, image: Array) -> Array:
        return image[tuple(self.voxels.T)]


class Ridges:
    """The centre lines of bright tubes in `bolus`, from its Hessian."""

    def __init__(self, grid: Grid, bolus: Array, candidates: Array, usable: Array) -> None:
        self._grid, self._usable = grid, usable
        sigma = max(_RIDGE_SIGMA, 1.25 * float(np.sqrt(grid.blur.mean())))
        smooth = ndimage.gaussian_filter(bolus, sigma / grid.size, mode="nearest")
        nearby = ndimage.maximum_filter(smooth, 2 * np.rint(2 * sigma / grid.size).astype(int) + 1)
        candidates = candidates & (smooth > _FLANK * nearby)
        voxels = np.argwhere(candidates[1:-1, 1:-1, 1:-1]) + 1
        slope, hessian = _derivatives(smooth, voxels, grid.size)
        curvature, axes = np.linalg.eigh(hessian)
        tube = (curvature[:, 1] < 0) & (np.abs(curvature[:, 2]) < 0.75 * -curvature[:, 1])
        voxels, slope, curvature, axes = voxels[tube], slope[tube], curvature[tube], axes[tube].mT
        across = axes[:, :2]
        to_crest = -np.einsum("nij,nj,ni,nik->nk", across, slope, 1 / curvature[:, :2], across)
        on_crest = (np.abs(to_crest) <= 0.6 * grid.size).all(axis=1)
        strength = -curvature[:, 1] - np.abs(curvature[:, 2])
        order = np.flatnonzero(on_crest)[np.argsort(-strength[on_crest], kind="stable")]
        self._points, self._axes = (voxels * grid.size + to_crest)[order], axes[order]
        self._height = smooth[tuple(voxels[order].T)]

    def patches(self) -> list[Patch]:
        """Patches along the ridges, the most tube-like first."""
        free = np.ones(len(self._points), bool)
        patches: list[Patch] = []
        while free.any() and len(patches) < _MOST_SEGMENTS:
            best = int(free.argmax())
            free[best] = False
            if patch := self.patch(self._points[best], self._axes[best]):
                offset = (self._points - patch.centre) @ patch.axes.T
                free &= np.hypot(offset[:, 2], 2 * np.hypot(*offset[:, :2].T)) > _SPACING
                patches.append(patch)
        return patches

    def patch(self, centre: Array, axes: Array) -> Patch | None:
        """A cylinder of voxels, less those near other vessels; None if too little is left."""
        grid = self._grid
        reach = np.hypot(grid.radius, HALF_LENGTH)
        low = np.maximum(np.ceil((centre - reach) / grid.size), 0).astype(int)
        high = np.maximum((centre + reach) // grid.size + 1, 0).astype(int)
        voxels = low + np.argwhere(self._usable[tuple(map(slice, low, high))])
        position = (voxels * grid.size - centre) @ axes.T
        radius = np.hypot(*position[:, :2].T)
        keep = (radius <= grid.radius) & (np.abs(position[:, 2]) <= HALF_LENGTH)
        position, radius, voxels = position[keep], radius[keep], voxels[keep]

        ridge = (self._points - centre) @ axes.T
        distance = np.linalg.norm(ridge, axis=1)
        # Ridge points that lie further off the axis than the vessel itself can bend.
        foreign = np.hypot(*ridge[:, :2].T) > 5 + ridge[:, 2] ** 2 / 20
        foreign &= distance < reach + grid.radius
        foreign &= self._height > _NEIGHBOUR * self._height[distance.argmin()]
        if foreign.any() and len(voxels):
            nearest = np.linalg.norm(position[:, None] - ridge[foreign], axis=2).min(axis=1)
            voxels = voxels[nearest > np.minimum(radius + 4, grid.radius)]
        whole = grid.patch_volume / grid.size.prod()
        return Patch(centre, axes, voxels, grid) if len(voxels) > 0.55 * whole else None


def _derivatives(image: Array, voxels: Array, size: Array) -> tuple[Array, Array]:
    """The gradient ``(n, 3)`` and Hessian ``(n, 3, 3)`` at `voxels`, by central differences."""

    def at(offset: Array) -> Array:
        return image[tuple((voxels + offset).T)].astype(float)

    steps = np.eye(3, dtype=int)
    slope = np.stack([at(step) - at(-step) for step in steps], axis=1) / (2 * size)
    hessian = np.empty((len(voxels), 3, 3))
    for i, a in enumerate(steps):
        hessian[:, i, i] = at(a) + at(-a) - 2 * at(0 * a)
        for j, b in enumerate(steps[:i]):
            hessian[:, i, j] = hessian[:, j, i] = (
                at(a + b) + at(-a - b) - at(a - b) - at(b - a)
            ) / 4
    return slope, hessian / np.outer(size, size)
