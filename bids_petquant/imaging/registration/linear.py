"""Rigid and affine alignment of an image to a model of it that is fitted block by block.

In each block of a few centimetres the image is taken to be a constant plus a weighted sum of a few
model images. The weights are free, so bias fields, regional uptake and changing contrast do not
pull on the transform: only edges do. Gauss-Newton steps use the model's slopes, not the image's,
so noise in the image neither slows them nor draws the result to or from whole voxels.
"""

from dataclasses import dataclass

import numpy as np

from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import gradient
from bids_petquant.imaging.resample import Grid, Volume
from bids_petquant.kinetics.fit import Array

HEAD_RADIUS = 60.0
"""Millimetres from a brain's centre to its voxels (root mean square). Angles and stretches are
multiplied by it, so that every parameter is a displacement in mm."""


def _generators() -> Array:
    """``(12, 3, 4)``: three shifts, three turns, a scaling, and the five other strains."""
    axes = np.eye(3)
    shifts = [np.outer(axis, [0, 0, 0, 1]) for axis in axes]
    turns = [np.cross(axis, axes).T for axis in axes]
    strains = [axes, np.diag([1, -1, 0]), np.diag([0, 1, -1]), *np.abs(turns)]
    return np.array(shifts + [np.pad(m, ((0, 0), (0, 1))) / HEAD_RADIUS for m in turns + strains])


_GENERATORS = _generators()
RIGID, SCALED, AFFINE = 6, 7, 12
"""How many of the generators a transform may use."""

_MIN_FILL = 0.2
"""A block with less than this share of its voxels has too few to fit its weights."""

_MAX_STEP = 5.0
"""Millimetres; the slopes of a smoothed head say nothing of what lies further away."""


@dataclass(frozen=True, eq=False)
class Model:
    """Model images cut into B blocks of n voxels."""

    centre: Array
    points: Array
    """``(3, B, n)`` mm from `centre`."""
    images: Array
    """``(B, K, n)``; the first is constant."""
    slopes: Array
    """``(3, B, K - 1, n)``."""
    mask: Array
    """``(B, n)``."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """The result of `align`."""

    matrix: Array
    """Takes a point of the model to the same point of the image."""
    score: float
    """The share of the variance that the model explains, as a mean over the blocks in view."""
    overlap: float
    """The share of the model that lies in the image's field of view."""
    covariance: Array | None
    """Of the parameters, in mm², from how far the blocks disagree; None if nothing was fitted."""


def make_model(images: Array, mask: Array, affine: Array, block: float) -> Model:
    """Cut ``(K, X, Y, Z)`` images into cubes of `block` mm, keeping the voxels in `mask`."""
    grid = Grid(mask.shape, affine)
    side = np.maximum(np.round(block / grid.voxel_size), 2).astype(int)
    counts = -(-np.array(mask.shape) // side)
    spare = counts * side - mask.shape
    padding = np.column_stack([spare // 2, spare - spare // 2])
    index = np.pad(np.arange(mask.size).reshape(mask.shape), padding, constant_values=-1)
    index = index.reshape(np.column_stack([counts, side]).ravel()).transpose(0, 2, 4, 1, 3, 5)
    index = index.reshape(counts.prod(), -1)
    kept = mask.ravel()[index] & (index >= 0)
    full = kept.mean(axis=1) >= _MIN_FILL
    index, kept = index[full], kept[full]

    def cut(data: Array) -> Array:
        return data.reshape(*data.shape[:-3], -1).take(index, axis=-1)

    points = cut(grid.points())
    centre = np.array([axis[kept].mean() if kept.any() else 0 for axis in points], np.float32)
    scale = np.abs(images).max(axis=(1, 2, 3), keepdims=True)
    images = images / np.where(scale > 0, scale, 1)
    blocks = cut(images).swapaxes(0, 1)
    blocks = blocks - blocks.mean(axis=2, keepdims=True, where=kept[:, None])
    return Model(
        centre.astype(float),
        points - centre[:, None, None],
        np.concatenate([np.ones_like(blocks[:, :1]), blocks], axis=1),
        np.ascontiguousarray(cut(gradient(images, affine)).swapaxes(1, 2)),
        kept,
    )


def to_matrix(parameters: Array, centre: Array) -> Array:
    """The transform about `centre` with these 6, 7 or 12 parameters (see `HEAD_RADIUS`)."""
    from scipy.linalg import expm

    matrix = np.eye(4)
    change = np.tensordot(parameters, _GENERATORS[: len(parameters)], 1)
    matrix[:3, :3] = expm(change[:, :3])
    matrix[:3, 3] = change[:, 3] + centre - matrix[:3, :3] @ centre
    return matrix


def to_parameters(matrix: Array, centre: Array) -> Array:
    """The six parameters of a rigid `matrix`, which turns by less than half a circle."""
    rotation = matrix[:3, :3]
    sine = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]] / 2
    angle = np.arctan2(np.linalg.norm(sine), (np.trace(rotation) - 1) / 2)
    turn = HEAD_RADIUS * sine / np.sinc(angle / np.pi)
    return np.concatenate([rotation @ centre + matrix[:3, 3] - centre, turn])


def align(
    image: Volume,
    model: Model,
    start: Array,
    freedom: int = RIGID,
    *,
    margin: float = 0.0,
    tolerance: float = 0.02,
    steps: int = 30,
) -> Alignment:
    """Refine the matrix `start` until a step is under `tolerance` mm.

    `image` should be as smooth as the model. The outer `margin` mm of it, where smoothing has
    shifted its edges, are not used.
    """
    to_voxels, from_centre = np.linalg.inv(image.affine), np.eye(4)
    from_centre[:3, 3] = model.centre
    generators = _GENERATORS[:freedom].reshape(freedom, 12)
    matrix, last, gain = start, np.zeros(freedom), 1.0
    for _ in range(steps):
        values = linear(
            image.data, to_voxels @ matrix @ from_centre, model.points, margin / image.voxel_size
        )
        seen = model.mask & np.isfinite(values)
        seen[seen.mean(axis=1) < _MIN_FILL] = False
        if seen.any(axis=1).sum() < 2 * freedom or not np.ptp(values[seen]):
            return Alignment(matrix, 0.0, 0.0, None)
        curvature, pulls, score = _normal_equations(values, seen, model)
        curvature, pulls = generators @ curvature @ generators.T, pulls @ generators.T
        if not np.trace(curvature) > 0:
            return Alignment(matrix, 0.0, 0.0, None)
        inverse = np.linalg.inv(curvature + 1e-6 * np.trace(curvature) * np.eye(freedom))
        step = -inverse @ pulls.sum(axis=0)
        # What the model gets wrong makes steps too short; a reversal shows them to be too long.
        gain = gain / 2 if step @ last < 0 else min(gain * 1.3, 3.0) if last.any() else 1.0
        last, size = step, float(np.linalg.norm(step)) * gain
        matrix = matrix @ to_matrix(step * gain * _MAX_STEP / max(size, _MAX_STEP), model.centre)
        if size < tolerance:
            break
    covariance = inverse @ pulls.T @ pulls @ inverse
    return Alignment(matrix, score, float(seen.sum() / model.mask.sum()), covariance)


def _normal_equations(values: Array, seen: Array, model: Model) -> tuple[Array, Array, float]:
    """Fit each block's weights, and eliminate them from the equations of the 12 matrix entries.

    Returns the ``(12, 12)`` curvature, each block's ``(B, 12)`` pull, and the score. A block
    counts by the inverse of its residual variance, so noisy and ill-fitting ones count little.
    """
    n_blocks, n_images, n_voxels = model.images.shape
    counts = seen.sum(axis=1)
    values = np.where(seen, values, 0)
    values /= np.abs(values).max()
    values -= (values.sum(axis=1) / np.maximum(counts, 1))[:, None]
    values *= seen
    images = model.images * seen[:, None]
    gram = (images @ images.swapaxes(1, 2)).astype(float)
    ridge = 1e-5 * np.trace(gram[:, 1:, 1:], axis1=1, axis2=2) + 1e-7 * n_voxels
    inverse = np.linalg.inv(gram + ridge[:, None, None] * np.eye(n_images))
    weights = (inverse @ (images @ values[..., None])).astype(np.float32).swapaxes(1, 2)
    residual = values - (weights @ images)[:, 0]

    slopes = np.einsum("bk,abkn->abn", weights[:, 0, 1:], model.slopes) * seen
    jacobian: Array = np.empty((n_blocks, 3, 4, n_voxels), np.float32)
    jacobian[:, :, 3] = slopes.swapaxes(0, 1)
    np.multiply(jacobian[:, :, 3:], model.points.swapaxes(0, 1)[:, None], out=jacobian[:, :, :3])
    jacobian = jacobian.reshape(n_blocks, 12, n_voxels)
    shared = (images @ jacobian.swapaxes(1, 2)).astype(float)
    curvatures = jacobian @ jacobian.swapaxes(1, 2) - shared.swapaxes(1, 2) @ inverse @ shared

    used = counts > 0
    left = np.einsum("bn,bn->b", residual, residual)[used] / counts[used]
    total = np.einsum("bn,bn->b", values, values)[used] / counts[used]
    trust = np.zeros(n_blocks)
    trust[used] = 1 / (left + 0.2 * np.median(left) + 1e-3 * total.mean() + 1e-12)
    explained = (total - left) / (total + 0.01 * total.mean() + 1e-12)
    pulls = (jacobian @ residual[..., None])[..., 0] * trust[:, None]
    score = float(np.average(explained, weights=counts[used]))
    return np.tensordot(trust, curvatures, 1), pulls, score
