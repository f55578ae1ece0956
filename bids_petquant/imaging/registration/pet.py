"""A PET image registered to the same head's T1w, or straight to a template.

No tracer's pattern is assumed. The PET is modelled as the anatomy's tissues, blurred as the scanner
blurs them, each with an uptake that is fitted anew in every part of the head.
"""

import itertools
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.masks import mean_image
from bids_petquant.imaging.registration.filters import blur, repeatable, smooth
from bids_petquant.imaging.registration.linear import (
    AFFINE,
    RIGID,
    SCALED,
    Alignment,
    Model,
    align,
    make_model,
)
from bids_petquant.imaging.registration.quality import (
    Registration,
    check_pose,
    check_score,
    detail_score,
    usable,
)
from bids_petquant.imaging.registration.search import TEMPLATE_SCALES, find_head
from bids_petquant.imaging.registration.tissues import Head, make_head, tissue_shares
from bids_petquant.imaging.registration.warp import Level, invert_field, warp
from bids_petquant.imaging.resample import Chain, Volume, move_points, resample_labels
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_FADE = 20.0
"""Minutes in which a frame's weight halves. Early uptake follows blood flow, which outlines grey
matter for any tracer; late uptake may show one nucleus, or white matter, or bone."""

_FIRST_PASS = 1.0
"""Minutes after injection in which vessels outshine the brain."""

_SCANNER_SIGMAS = (1.2, 2.0, 2.8, 3.8, 5.0, 6.5)
"""The blurs that are tried, in mm: 3 to 15 mm at half maximum."""

_RIM = 8.0
"""Millimetres around the brain that are compared, so that its blurred edge is whole."""

_FINE, _COARSE = 1.5, 4.0
"""Further smoothing in mm: against noise, and to widen the reach of the first alignment."""

_MAX_REGIONS = 150
_SHELLS = (0.0, 4.0, 8.0)
"""Labels that get an uptake of their own; and mm from the brain at which the rest is divided."""

_RIDGE = 0.3
"""Samples' worth of belief that a region's uptake is its tissue's; decides those out of view."""

_LEVELS = (
    Level(spacing=5.0, steps=25, window=15.0, fluid=14.0, elastic=4.0),
    Level(spacing=3.0, steps=25, window=12.0, fluid=10.0, elastic=2.5),
)

LEAST_T1W_SCORE, LEAST_TEMPLATE_SCORE = 0.45, 0.4

_ADVICE = (
    "check that {} with a true orientation in the header, or give labels on the PET with "
    "--derivatives"
)
_TO_T1W = "the PET to the T1w", _ADVICE.format("both show the same person's brain,")
_TO_TEMPLATE = "the PET to the template", _ADVICE.format("it shows a human brain")


def registration_image(data: Array, affine: Array, frames: Frames) -> Volume:
    """The mean of ``(X, Y, Z, n_frames)`` data that shows the anatomy best, for any tracer."""
    used = frames.mid >= min(_FIRST_PASS, frames.mid[-1])
    weights = frames.duration * 0.5 ** ((frames.mid - frames.mid[used][0]) / _FADE) * used
    return Volume(mean_image(data, weights), affine)


@repeatable
def register_pet_to_t1w(pet: Volume, t1w: Volume, anatomy: Volume) -> Registration:
    """Rigid. `anatomy` is any label image on the T1w's grid that wraps the brain."""
    phantom = _Phantom(usable(pet, "PET"), make_head(t1w, anatomy))
    fit = phantom.find(RIGID, (1.0,))
    check_pose(fit, *_TO_T1W)
    fit = phantom.refine(fit.matrix, RIGID)
    check_pose(fit, *_TO_T1W)
    score = phantom.score(fit.matrix)
    check_score(score, LEAST_T1W_SCORE, *_TO_T1W)
    return Registration((fit.matrix,), (np.linalg.inv(fit.matrix),), score)


@repeatable
def register_pet_to_template(pet: Volume, template: Volume, labels: Volume) -> Registration:
    """Affine, then a smooth warp to a picture of this tracer drawn on the template's `labels`."""
    phantom = _Phantom(usable(pet, "PET"), make_head(template, labels))
    fit = phantom.find(SCALED, TEMPLATE_SCALES)
    check_pose(fit, *_TO_TEMPLATE)
    fit = phantom.refine(fit.matrix, AFFINE)
    check_pose(fit, *_TO_TEMPLATE)
    score = phantom.score(fit.matrix)
    check_score(score, LEAST_TEMPLATE_SCORE, *_TO_TEMPLATE)
    field, chain = None, (fit.matrix,)
    for level in _LEVELS:
        picture = phantom.picture(chain)
        field = warp(phantom.pet, picture, phantom.distance < _RIM, fit.matrix, level, field)
        chain = (field, fit.matrix)
    return Registration(chain, (np.linalg.inv(fit.matrix), invert_field(field)), score)


def _regions(labels: Array, distance: Array) -> Array:
    """Regions numbered from 0: the largest labels, then what is left, by depth."""
    indices, owner, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rank = np.argsort(np.argsort(-sizes * (indices > 0), kind="stable"))[owner].reshape(
        labels.shape
    )
    count = min(np.count_nonzero(indices > 0), _MAX_REGIONS)
    return np.where(rank < count, rank, count + np.digitize(distance, _SHELLS))


class _Phantom:
    """An anatomy on a grid of 2 mm, and the PET that it is to explain."""

    def __init__(self, pet: Volume, head: Head) -> None:
        self.pet = smooth(pet, _FINE, 2.0)
        distance, *shares = (
            smooth(Volume(data, head.t1w.affine), 0.0, 2.0)
            for data in (head.distance, *tissue_shares(head))
        )
        self.grid, self.distance = distance.grid, distance.data
        self.shares = np.array([share.data for share in shares])
        labels = resample_labels(Volume(head.labels, head.t1w.affine), self.grid)
        self.regions = _regions(labels, self.distance)
        sparse = smooth(distance, 0.0, 2 * distance.voxel_size)
        self.sampled = sparse.data < _RIM
        self.samples = sparse.grid.points()[:, self.sampled]
        self.sigma = _SCANNER_SIGMAS[2]

    def find(self, freedom: int, scales: tuple[float, ...]) -> Alignment:
        """The pose from any start, to within a few mm."""
        coarse = smooth(self.pet, _COARSE, _COARSE)
        likeness = Volume(self.shares[0] + 0.6 * self.shares[1], self.grid.affine)
        model = self._model(self.shares, _COARSE, spacing=6.0, block=48.0)
        return find_head(coarse, likeness, self.distance < 1.5 * _RIM, model, freedom, scales)

    def refine(self, matrix: Array, freedom: int) -> Alignment:
        """The pose to a fraction of a mm, with the scanner's blur found on the way."""
        images = [*self.shares, np.ones(self.grid.shape)]
        designs = {sigma: self._columns(images, sigma) for sigma in _SCANNER_SIGMAS}
        for _ in range(2):
            found = self._sample((matrix,))
            self.sigma = min(designs, key=lambda sigma: self._uptakes(found, designs[sigma])[1])
            model = self._model(self.shares, 0.0, spacing=3.0, block=24.0)
            fit = align(self.pet, model, matrix, freedom, margin=2 * _FINE)
            matrix = fit.matrix
        return fit

    def picture(self, chain: Chain) -> Volume:
        """The PET that the anatomy predicts, with an uptake for each tissue and each region."""
        uptake, _ = self._uptakes(self._sample(chain), self._design)
        sharp = np.tensordot(uptake[:3], self.shares, 1) + uptake[3:][self.regions]
        return Volume(blur(sharp, self._width(self.sigma)), self.grid.affine)

    def score(self, matrix: Array) -> float:
        return detail_score(self.pet, matrix, self.picture((matrix,)), self.distance < -6)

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
        design, found = design[:, seen].astype(float), found[seen] - found[seen].mean()
        gram = design @ design.T
        uptake = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), design @ found)
        return uptake.astype(np.float32), float(np.sum((found - uptake @ design) ** 2))

    def _model(self, images: Array, extra: float, spacing: float, block: float) -> Model:
        sigma = float(np.linalg.norm([self.sigma, _FINE, extra]))
        parts = [smooth(Volume(image, self.grid.affine), sigma, spacing) for image in images]
        distance = smooth(Volume(self.distance, self.grid.affine), 0.0, spacing)
        mask = distance.data < _RIM + extra
        return make_model(np.array([part.data for part in parts]), mask, distance.affine, block)
