"""The result of a registration, and the checks that it must pass."""

from dataclasses import dataclass

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import blur, crop_to
from bids_petquant.imaging.registration.linear import Alignment
from bids_petquant.imaging.registration.search import MIN_OVERLAP
from bids_petquant.imaging.resample import Chain, Volume
from bids_petquant.kinetics.fit import Array

_DETAIL_SIGMA = 8.0
"""Millimetres. What is smoother than this, any head shares with any other, in almost any pose."""

_STRETCH = (0.6, 1.35)
"""The least and greatest size of a human brain along any direction, over an adult template's."""

_LEAST_EXTENT, _MOST_EXTENT = 40.0, 2500.0
"""Millimetres that an image of a head can span along an axis."""


@dataclass(frozen=True, eq=False)
class Registration:
    """How an image lies on a reference."""

    forward: Chain
    """Carries the image, and maps on its grid, onto the reference."""
    backward: Chain
    """Carries the reference, and its labels, onto the image."""
    score: float
    """The correlation of their detail within the brain: 1 is perfect and 0 is chance."""


def usable(image: Volume, name: str) -> Volume:
    """`image` at unit scale, without its empty border, which is no part of the field of view."""
    data = np.nan_to_num(np.asarray(image.data, np.float32), posinf=0, neginf=0)
    if data.ndim != 3 or not data.max() > max(data.min(), 0):
        raise DataError(f"the {name} is blank or not a 3-D image; check the file")
    image = crop_to(Volume(data / data.max(), image.affine), data != 0)
    extent = image.voxel_size * image.data.shape
    if min(image.data.shape) < 4 or extent.min() < _LEAST_EXTENT or extent.max() > _MOST_EXTENT:
        raise DataError(
            f"the {name} spans {' x '.join(f'{e:.3g}' for e in extent)} mm, which cannot be "
            "registered as a head; check the voxel size in its header"
        )
    return image


def detail_score(image: Volume, matrix: Array, expected: Volume, mask: Array) -> float:
    """The correlation, within `mask`, of the detail in `expected` and in `image` at `matrix`."""
    found = linear(image.data, np.linalg.inv(image.affine) @ matrix, expected.grid.points(), 1)
    mask = mask & np.isfinite(found)
    sigma = _DETAIL_SIGMA / expected.voxel_size
    weight = blur(mask, sigma)[mask]
    a, b = (
        data[mask] - blur(np.where(mask, data, 0), sigma)[mask] / weight
        for data in (found, expected.data)
    )
    return float(a @ b) / (float(np.linalg.norm(a) * np.linalg.norm(b)) or 1.0)


def check_pose(fit: Alignment, what: str, advice: str) -> None:
    """Refuse a pose that misses the brain, or that gives it no human size."""
    if fit.overlap < MIN_OVERLAP:
        raise DataError(f"registering {what} failed: no brain was found in view; {advice}")
    stretch = np.linalg.svd(fit.matrix[:3, :3], compute_uv=False)
    if stretch.min() < _STRETCH[0] or stretch.max() > _STRETCH[1]:
        raise DataError(
            f"registering {what} failed: the best match is {stretch.min():.2f} to "
            f"{stretch.max():.2f} times the template's size; {advice}"
        )


def check_score(score: float, least: float, what: str, advice: str) -> None:
    """Refuse a registration whose `detail_score` is under `least`."""
    if not score >= least:
        raise DataError(
            f"registering {what} failed: its score is {score:.2f}, under {least}; {advice}"
        )
