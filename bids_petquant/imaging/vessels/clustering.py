"""Finding the large vessels: STARE's two-step k-means, made proof against noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes
from scipy import ndimage

from bids_petquant.core.errors import DataError
from bids_petquant.core.threads import map_threads
from bids_petquant.imaging.regions import region_curves
from bids_petquant.imaging.separable import bounding_box
from bids_petquant.imaging.stc import gaussian_kernels, single_target_correction
from bids_petquant.imaging.vessels.bolus import bolus_weights, brightest, smooth, weighted_sum
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.stare.vessel_curve import VesselCurve

_CLUSTER_COUNTS = range(6, 39, 4)
_SAMPLE = 2000
"""Voxels drawn from the candidates, and again from the rest of the head, to place the centres."""
_COMPONENTS = 5
_ABOVE_NOISE = 4.0
"""Robust standard deviations of the bolus image that a candidate must exceed."""
_SMALLEST_PIECE_MM3 = 250.0
"""Two centimetres of a 4 mm vessel. Smaller bright specks may be noise."""
_SMALLEST_CLUSTER_MM3 = 500.0
_LEAST_CONTRAST = 0.7
"""Over the first pass, as a multiple of the brain. Blood reaches 5 to 10, and blur leaves a
quarter of that or more; glands and muscle stay below."""


@dataclass(frozen=True, eq=False)
class Vessels:
    """Where the vessels are, on the grid of the scan."""

    mask: Array
    """The vasculature cluster, or the user's mask."""
    bolus: Array
    """The first pass with tissue cancelled, in the scan's unit."""
    weights: Array
    """``(n_frames,)``: `bolus` is the sum of the frames with these weights."""
    candidates: Array
    """A mask of all that stands out in `bolus`, or the surroundings of the user's mask."""
    tissue: Array
    """``(n_frames,)``: the mean curve of the brain."""
    info: dict[str, Any]


def find_vessels(
    data: Array,
    affine: Array,
    frames: Frames,
    fwhm: Sequence[float] | Array,
    head: Array,
    brain: Array,
    *,
    mask: Array | None = None,
    seed: int = 0,
) -> Vessels:
    """Find the vasculature cluster (Bartlett et al. 2022), or take it from `mask`.

    Parameters
    ----------
    data : (X, Y, Z, n_frames)
    fwhm : (3,) the scanner's resolution in mm
    head, brain, mask : (X, Y, Z) bool
    """
    size = voxel_sizes(affine)
    if mask is not None and not mask.any():
        raise DataError("--vessel-mask holds no voxel within the scan; check its space")
    tissue = region_curves(data, brain, [1])[0][0]
    # Sinuses lie on the brain's surface, where a mask of a head with a faint scalp ends.
    inside = grown(head if mask is None else mask, size, np.max(fwhm))
    if mask is None:
        rim = int(np.ceil(fwhm[2] / size[2]))  # end slices have few counts
        inside[..., :rim] = inside[..., -rim:] = False
        if not inside.any():
            raise _no_vessels()
    weights = bolus_weights(data, frames, size, inside, tissue)
    bolus = weighted_sum(data, weights)
    if mask is not None:
        info = {"VesselSource": "mask", "VesselVolume": float(mask.sum() * size.prod() / 1000)}
        return Vessels(mask, bolus, weights, inside, tissue, info)
    if (bolus[grown(brain, size, np.max(fwhm)) & ~brain] == 0).mean() > 0.5:
        raise DataError(
            "the image is masked to the brain, which cuts through the vessels; STARE needs the "
            "whole head, or a --vessel-mask of vessels that lie within the brain"
        )
    smoothed = smooth(bolus, size)
    candidates = _candidates(smoothed, inside, brain, size)
    bright = smoothed[brightest(smoothed, candidates, size)].mean()
    if bright < _LEAST_CONTRAST * (np.maximum(weights, 0) @ tissue):
        raise _no_vessels()
    mask = _cluster(data, frames, size, inside, candidates & (smoothed > bright / 2), seed)
    info = {"VesselSource": "clustering", "VesselVolume": float(mask.sum() * size.prod() / 1000)}
    return Vessels(mask, bolus, weights, candidates, tissue, info)


def stc_curve(
    data: Array, affine: Array, mask: Array, fwhm: Sequence[float] | Array
) -> VesselCurve:
    """The mean and spread of the voxels in `mask`, after single-target correction of each frame."""
    size, fwhm = voxel_sizes(affine), np.asarray(fwhm, float)
    kernels = gaussian_kernels(fwhm, size)
    # Voxels further than this from the mask do not change those in it.
    pieces, _ = ndimage.label(grown(mask, size, 2 * fwhm.max()))
    boxes = enumerate(ndimage.find_objects(pieces), 1)
    parts = [(box, mask[box], pieces[box] == label) for label, box in boxes]

    def correct(frame: int) -> Array:
        return np.concatenate(
            [
                single_target_correction(data[..., frame][box], target, kernels)[target & own]
                for box, target, own in parts
            ]
        )

    voxels = np.array(map_threads(correct, range(data.shape[3])), float)
    return VesselCurve(voxels.mean(axis=1), voxels.std(axis=1), info={"Anchor": "STC"})


def grown(mask: Array, voxel_size: Array, reach: float) -> Array:
    """`mask`, widened by at least `reach` mm along each axis."""
    return ndimage.maximum_filter(mask, 2 * np.ceil(reach / voxel_size).astype(int) + 1)


def _no_vessels() -> DataError:
    return DataError(
        "no coherent vessel stands out in the first minutes of the scan; STARE needs a bolus and "
        "an image that is not masked to the brain. If vessels can be seen, give --vessel-mask"
    )


def _candidates(bolus: Array, inside: Array, brain: Array, voxel_size: Array) -> Array:
    """Connected pieces that stand out from the noise, which may differ between slices."""
    centre = np.median(bolus[brain])
    deviation = np.abs(bolus - centre)
    overall = np.median(deviation[brain])
    noise = [
        max(overall, np.median(deviation[..., z][plane])) if plane.any() else overall
        for z, plane in enumerate(np.moveaxis(inside, 2, 0))
    ]
    # In a scan with little noise, a vessel's faint surroundings would otherwise count too.
    floor = 0.15 * np.percentile(bolus[inside], 99.9)
    bright = inside & (bolus - centre > np.maximum(_ABOVE_NOISE * np.array(noise) / 0.6745, floor))
    pieces, _ = ndimage.label(bright, np.ones((3, 3, 3)))
    large = np.bincount(pieces.ravel()) * voxel_size.prod() >= _SMALLEST_PIECE_MM3
    candidates = bright & large[pieces]
    if candidates.sum() * voxel_size.prod() < 3 * _SMALLEST_CLUSTER_MM3:
        raise _no_vessels()
    return candidates


def _cluster(
    data: Array, frames: Frames, voxel_size: Array, inside: Array, candidates: Array, seed: int
) -> Array:
    """The paper's two steps, on smoothed curves weighted by their noise.

    The whole head is clustered, but only its `candidates` can join the vasculature cluster.
    """
    rng = np.random.default_rng(seed)
    own, rest = np.flatnonzero(candidates), np.flatnonzero(inside & ~candidates)
    others = rng.choice(rest, min(_SAMPLE, len(rest)), replace=False)
    box = bounding_box(inside)
    where = np.unravel_index(np.concatenate([own, others]), inside.shape)
    within = tuple(index - side.start for index, side in zip(where, box, strict=True))
    curves = np.array(
        map_threads(lambda f: smooth(data[..., f][box], voxel_size)[within], range(len(frames))),
        float,
    ).T
    level = np.abs(curves[: len(own)].mean(axis=0))
    features = (
        curves * np.sqrt(frames.weights("counts") / (level + 0.1 * level.max())) / level.max()
    )
    features = features @ np.linalg.eigh(features.T @ features)[1][:, -_COMPONENTS:]
    drawn = rng.choice(len(own), min(_SAMPLE, len(own)), replace=False)
    sample = np.concatenate([drawn, len(own) + np.arange(len(others))])
    stands_for = np.where(sample < len(own), len(own) / len(drawn), len(rest) / max(1, len(others)))
    features, training, curves = features[: len(own)], features[sample], curves[: len(own)]
    smallest = _SMALLEST_CLUSTER_MM3 / voxel_size.prod()

    winners = []
    for count in _CLUSTER_COUNTS:
        labels = _k_means(training, stands_for, min(count, len(sample)), seed, features)
        clusters = [
            (int(mean.argmax()), -mean.max(), members)
            for members, mean in _clusters(labels, curves, 3 * smallest)
            if mean.argmax() < len(frames) - 1 and (mean[mean.argmax() :] >= 0).all()
        ]
        winners += sorted(clusters, key=lambda cluster: cluster[:2])[:1]
    first = np.arange(len(own))  # few vessels may be split too finely for any part to count
    if winners:
        commonest = np.bincount([peak for peak, _, _ in winners]).argmax()
        first = min((w for w in winners if w[0] == commonest), key=lambda winner: winner[1])[2]
    labels = _k_means(features[first], None, min(3, len(first)), seed, features[first])
    parts = _clusters(labels, curves[first], min(smallest, len(first) / 3))
    second, _ = max(parts, key=lambda part: part[1].max())
    mask = np.zeros(inside.shape, bool)
    mask.flat[own[first[second]]] = True
    return mask


def _clusters(labels: Array, curves: Array, smallest: float) -> list[tuple[Array, Array]]:
    """The members and mean curve of each cluster that is large enough."""
    members = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [(rows, curves[rows].mean(axis=0)) for rows in members if len(rows) >= smallest]


def _k_means(training: Array, weights: Array | None, count: int, seed: int, points: Array) -> Array:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # sums must not depend on the number of threads
        model = KMeans(count, n_init=3, tol=1e-3, random_state=seed)
        return model.fit(training, sample_weight=weights).predict(points)
