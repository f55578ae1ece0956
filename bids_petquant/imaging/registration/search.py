"""Where a head is in an image, whatever the headers say: every shift at each of many turns."""

import itertools
from dataclasses import replace

import numpy as np

from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import smooth
from bids_petquant.imaging.registration.linear import (
    HEAD_RADIUS,
    Alignment,
    Model,
    align,
    to_matrix,
)
from bids_petquant.imaging.resample import Volume, move_points
from bids_petquant.kinetics.fit import Array

_SPACING = 8.0
"""Millimetres between the shifts that are tried."""

_TURN_STEP, _MAX_TURN = 20, 61
"""Degrees. `align` finds its way from about 15 degrees off."""

_MIN_OVERLAP = 0.4
"""With less of the brain than this in view, chance matches are as good as the true one."""

TEMPLATE_SCALES = (0.82, 0.95)
"""Sizes at which a template is looked for: the MNI brain is larger than most."""

_STRETCH = (0.62, 1.35)
"""The least and greatest size of a human brain along any direction, over an adult template's."""

_CANDIDATES = 8
"""The best poses are all refined, as at this coarseness the true one need not come first."""


def find_head(
    image: Volume,
    likeness: Volume,
    mask: Array,
    model: Model,
    freedom: int,
    scales: tuple[float, ...] = (1.0,),
) -> Alignment:
    """The best alignment of a smoothed `image` to `model` from any start.

    `likeness` is a rough picture of what the image should show inside `mask`, in the model's
    world; `scales` are the sizes to try for it. The headers' own pose is tried too.
    """

    def refined(start: Array) -> Alignment:
        return align(image, model, start, freedom, tolerance=0.2, steps=20)

    def merit(fit: Alignment) -> float:
        return fit.score * fit.overlap**0.25 * plausible(fit)

    starts = [*_best_poses(image, likeness, mask, scales), np.eye(4)]
    best = max(map(refined, starts), key=merit)
    if not merit(best):
        return replace(best, score=0.0, overlap=0.0, covariance=None)
    # A brain is nearly an ellipsoid, so a false match is most often the true one turned over.
    halves = [
        to_matrix(np.r_[0, 0, 0, np.pi * HEAD_RADIUS * axis], model.centre) for axis in np.eye(3)
    ]
    return max([best, *(refined(best.matrix @ half) for half in halves)], key=merit)


def plausible(fit: Alignment) -> bool:
    """Whether enough of the brain is in view, at a human size."""
    stretch = np.linalg.svd(fit.matrix[:3, :3], compute_uv=False)
    return fit.overlap >= _MIN_OVERLAP and _STRETCH[0] < stretch[-1] and stretch[0] < _STRETCH[1]


def _best_poses(
    image: Volume, likeness: Volume, mask: Array, scales: tuple[float, ...]
) -> list[Array]:
    """Matrices at the peaks of the masked normalised correlation, computed by FFT."""
    from scipy import fft

    coarse = smooth(image, _SPACING / 3, _SPACING)
    # A hot spot or a bright coil must not outweigh the head.
    top = np.percentile(np.abs(coarse.data[coarse.data >= coarse.data.mean()]), 90)
    values = np.clip(coarse.data / (top or 1), 0, 1)
    weight = smooth(Volume(mask, likeness.affine), _SPACING / 3, _SPACING / 2)
    pair = np.stack([weight.data, smooth(likeness, _SPACING / 2, _SPACING / 2).data], axis=-1)
    pair[..., 1] /= np.abs(pair[..., 1]).max()
    points = weight.grid.points()[:, weight.data > 0.5]
    centre = points.mean(axis=1, dtype=float)
    reach = np.linalg.norm(points - centre[:, None], axis=0).max() * max(scales)
    half = np.ceil(reach / coarse.voxel_size).astype(int)
    offsets = move_points(np.indices(2 * half + 1) - half[:, None, None, None], (coarse.affine,))
    offsets = (offsets - coarse.affine[:3, 3, None, None, None]).astype(np.float32)
    shape = [fft.next_fast_len(int(n), True) for n in np.maximum(values.shape, half + 1) + half]
    ones, first, second = (fft.rfftn(values**power, shape) for power in range(3))
    # Only shifts that put the centre of the head in the field of view.
    valid = tuple(slice(h, h + n) for h, n in zip(half, values.shape, strict=True))

    def sums(spectrum: Array) -> Array:
        return fft.irfftn(spectrum, shape)[valid]

    found = []
    for turn, scale in itertools.product(_turns(), scales):
        pose = to_matrix(np.r_[0, 0, 0, turn, np.log(scale)] * HEAD_RADIUS, np.zeros(3))
        pose[:3, 3] = -pose[:3, :3] @ centre
        to_voxels = np.linalg.inv(pose @ weight.affine)
        w, f = np.nan_to_num(linear(pair, to_voxels, offsets, margin=0))[:, ::-1, ::-1, ::-1]
        w0, w1, w2 = (fft.rfftn(w * f**power, shape) for power in range(3))
        count = np.maximum(sums(w0 * ones), 1)
        mean_f, mean_v = sums(w1 * ones) / count, sums(w0 * first) / count
        variance_f = np.maximum(sums(w2 * ones) / count - mean_f**2, 1e-3)
        variance_v = np.maximum(sums(w0 * second) / count - mean_v**2, 1e-3)
        match = (sums(w1 * first) / count - mean_f * mean_v) / np.sqrt(variance_f * variance_v)
        overlap = count / w.sum()
        match *= overlap**0.25 * (overlap >= _MIN_OVERLAP)
        peak = np.unravel_index(match.argmax(), match.shape)
        pose[:3, 3] += (coarse.affine @ [*peak, 1])[:3]
        found.append((-match[peak], pose))
    return [pose for _, pose in sorted(found, key=lambda item: item[0])[:_CANDIDATES]]


def _turns() -> Array:
    """``(n, 3)`` rotation vectors in radians."""
    angles = np.arange(-(_MAX_TURN // _TURN_STEP), _MAX_TURN // _TURN_STEP + 1) * _TURN_STEP
    turns = np.array(list(itertools.product(angles, repeat=3)))
    return np.radians(turns[np.linalg.norm(turns, axis=1) <= _MAX_TURN])
