"""The PET that an anatomy predicts.

No tracer's pattern is assumed. The PET is modelled as the anatomy's tissues, blurred as the scanner
blurs them, each with an uptake that is fitted anew in every part of the head.
"""

import itertools
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property

import numpy as np

from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import blur, smooth
from bids_petquant.imaging.registration.linear import (
    RIGID,
    SCALED,
    Alignment,
    Model,
    align,
    make_model,
)
from bids_petquant.imaging.registration.quality import detail_score
from bids_petquant.imaging.registration.search import TEMPLATE_SCALES, find_head, plausible
from bids_petquant.imaging.registration.tissues import Head, tissue_shares
from bids_petquant.imaging.registration.warp import Level, warp
from bids_petquant.imaging.resample import Chain, Volume, move_points, resample_labels
from bids_petquant.kinetics.fit import Array

_SCANNER_SIGMAS = (1.2, 2.0, 2.8, 3.8, 5.0, 6.5)
"""The blurs that are tried, in mm: 3 to 15 mm at half maximum."""

_RIM = 8.0
"""Millimetres around the brain that are compared, so that its blurred edge is whole."""

_FINE, _COARSE = 1.5, 4.0
"""Further smoothing in mm: against noise, and to widen the reach of the first alignment."""

_SCALP = (5.0, 9.0)
"""Millimetres from the brain over which skull gives way to scalp."""

_MAX_REGIONS = 150
_SHELLS = (0.0, 4.0, 8.0)
"""Labels that get an uptake of their own; and mm from the brain at which the rest is divided."""

_RIDGE = 0.3
"""Samples' worth of belief that a region's uptake is its tissue's; decides those out of view."""


class Phantom:
    """An anatomy on a grid of 2 mm, and the PET that it is to explain."""

    def __init__(self, pet: Volume, head: Head) -> None:
        self.pet = smooth(pet, _FINE, 2.0)
        distance, *shares = (
            smooth(Volume(data, head.t1w.affine), 0.0, 2.0)
            for data in (head.distance, *tissue_shares(head))
        )
        self.grid, self.distance = distance.grid, distance.data
        # A T1w may have been stripped of the scalp that the PET shows.
        scalp = np.clip((self.distance - _SCALP[0]) / np.ptp(_SCALP), 0, 1).astype(np.float32)
        self.shares = np.array([*(share.data for share in shares), scalp])
        labels = resample_labels(Volume(head.labels, head.t1w.affine), self.grid)
        self.regions = _regions(labels, self.distance)
        sparse = smooth(distance, 0.0, 2 * distance.voxel_size)
        self.sampled = sparse.data < _RIM
        self.samples = sparse.grid.points()[:, self.sampled]
        self.sigma = _SCANNER_SIGMAS[2]

    def register(self, freedom: int) -> Alignment:
        """The `RIGID` or `AFFINE` pose from any start, with the scanner's blur found on the way."""
        coarse = smooth(self.pet, _COARSE, _COARSE)
        likeness = Volume(self.shares[0] + 0.6 * self.shares[1], self.grid.affine)
        model = self._model(_COARSE, spacing=6.0, block=48.0)
        sizes = (RIGID, (1.0,)) if freedom == RIGID else (SCALED, TEMPLATE_SCALES)
        fit = find_head(coarse, likeness, self.distance < 1.5 * _RIM, model, *sizes)
        images = [*self.shares, np.ones(self.grid.shape)]
        designs = {sigma: self._columns(images, sigma) for sigma in _SCANNER_SIGMAS}
        for _ in range(2):
            if not plausible(fit):
                break
            found = self._sample((fit.matrix,))
            self.sigma = min(designs, key=lambda sigma: self._uptakes(found, designs[sigma])[1])
            model = self._model(0.0, spacing=3.0, block=24.0)
            fit = align(self.pet, model, fit.matrix, freedom, margin=2 * _FINE)
        return fit

    def warp(self, matrix: Array, levels: Sequence[Level]) -> Volume:
        """The field that completes `matrix`; the picture is drawn anew for each level."""
        field = None
        for level in levels:
            picture = self.picture((matrix,) if field is None else (field, matrix))
            field = warp(self.pet, picture, self.distance < _RIM, matrix, level, field)
        assert field is not None
        return field

    def picture(self, chain: Chain) -> Volume:
        """The PET that the anatomy predicts, with an uptake for each tissue and each region."""
        uptake, _ = self._uptakes(self._sample(chain), self._design)
        by_tissue, by_region = np.split(uptake, [len(self.shares)])
        sharp = np.tensordot(by_tissue, self.shares, 1) + by_region[self.regions]
        return Volume(blur(sharp, self._width(self.sigma)), self.grid.affine)

    def score(self, matrix: Array) -> float:
        return detail_score(self.pet, matrix, self.picture((matrix,)), self.distance < -6)

    def mirrored(self) -> "Phantom":
        """The same anatomy, to explain the PET with left and right swapped."""
        mirror = copy(self)
        mirror.pet = Volume(self.pet.data, np.diag([-1, 1, 1, 1]) @ self.pet.affine)
        return mirror

    @cached_property
    def _design(self) -> Array:
        regions = (self.regions == region for region in range(self.regions.max() + 1))
        return self._columns(itertools.chain(self.shares, regions), self.sigma)

    def _width(self, sigma: float) -> Array:
        return np.hypot(sigma, _FINE) / self.grid.voxel_size

    def _columns(self, images: Iterable[Array], sigma: float) -> Array:
        """``(n_images, n_samples)``: images as the scanner would show them."""
        return np.array([blur(image, self._width(sigma), 2)[self.sampled] for image in images])

    def _sample(self, chain: Chain) -> Array:
        """``(n_samples,)``: the PET; NaN out of view."""
        points = move_points(self.samples, chain)
        return linear(self.pet.data, np.linalg.inv(self.pet.affine), points, margin=0)

    @staticmethod
    def _uptakes(found: Array, design: Array) -> tuple[Array, float]:
        """The weights of the rows of `design` that fit `found` best, and the squares left over."""
        seen = np.isfinite(found)
        if not seen.any():
            return np.zeros(len(design), np.float32), 0.0
        design, found = design[:, seen].astype(float), found[seen] - found[seen].mean()
        gram = design @ design.T
        uptake = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), design @ found)
        return uptake.astype(np.float32), float(np.sum((found - uptake @ design) ** 2))

    def _model(self, extra: float, spacing: float, block: float) -> Model:
        sigma = float(np.linalg.norm([self.sigma, _FINE, extra]))
        parts = [smooth(Volume(image, self.grid.affine), sigma, spacing) for image in self.shares]
        distance = smooth(Volume(self.distance, self.grid.affine), 0.0, spacing)
        mask = distance.data < _RIM + extra
        return make_model(np.array([part.data for part in parts]), mask, distance.affine, block)


def _regions(labels: Array, distance: Array) -> Array:
    """Regions numbered from 0: the largest labels, then what is left, by depth."""
    indices, owner, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.argsort(-sizes * (indices > 0), kind="stable")
    rank = np.argsort(order)[owner].reshape(labels.shape)
    count = min(int(np.count_nonzero(indices > 0)), _MAX_REGIONS)
    return np.where(rank < count, rank, count + np.digitize(distance, _SHELLS))
