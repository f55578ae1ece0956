"""The result of a registration, and the checks that it must pass."""

from dataclasses import dataclass

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.imaging.interpolation import linear
from bids_petquant.imaging.registration.filters import blur, crop_to
from bids_petquant.imaging.registration.linear import Alignment
from bids_petquant.imaging.registration.search import plausible
from bids_petquant.imaging.resample import Chain, Volume
from bids_petquant.kinetics.fit import Array

_DETAIL_SIGMA = 8.0
"""Millimetres. What is smoother than this, any head shares with any other, in almost any pose."""

_WINDOW = 12.0
"""Millimetres (sigma) over which detail is correlated."""

_MAX_TURN = 100.0
"""Degrees. A header that is this wrong may as well have left and right swapped."""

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
    """The local correlation of their detail within the brain: 1 is perfect and 0 is chance."""
    labels: Volume | None = None
    """In a template's space: its labels with their borders fitted to this T1w."""


def usable(image: Volume, name: str) -> Volume:
    """`image` at unit scale, without its empty border, which is no part of the field of view."""
    data = np.nan_to_num(image.data.astype(np.float32), copy=False, posinf=0, neginf=0)
    if data.ndim != 3 or not data.max() > max(data.min(), 0):
        raise DataError(f"the {name} is blank or not a 3-D image; check the file")
    data /= data.max()
    image = crop_to(Volume(data, image.affine), data != 0)
    extent = image.voxel_size * image.data.shape
    if min(image.data.shape) < 4 or extent.min() < _LEAST_EXTENT or extent.max() > _MOST_EXTENT:
        raise DataError(
            f"the {name} spans {' x '.join(f'{e:.3g}' for e in extent)} mm, which cannot be "
            "registered as a head; check the voxel size in its header"
        )
    return image


def detail_score(image: Volume, matrix: Array, expected: Volume, mask: Array) -> float:
    """The mean local correlation, in `mask`, of the detail in `expected` and in `image`.

    Being local, it is not ruled by one bright nucleus.
    """
    found = linear(image.data, np.linalg.inv(image.affine) @ matrix, expected.grid.points(), 1)
    mask = mask & np.isfinite(found)
    if not mask.any():
        return 0.0
    sigma, window = _DETAIL_SIGMA / expected.voxel_size, _WINDOW / expected.voxel_size
    weight = blur(mask, sigma) + 1e-9
    a, b = (np.where(mask, data, 0) for data in (found, expected.data))
    a, b = ((data - blur(data, sigma) / weight) * mask for data in (a, b))
    spread = np.sqrt(blur(a * a, window)[mask]) * np.sqrt(blur(b * b, window)[mask])
    return float(np.mean(blur(a * b, window)[mask] / (spread + 0.01 * spread.mean() + 1e-20)))


def check_pose(fit: Alignment, what: str, advice: str) -> None:
    """Refuse a pose that misses the brain, gives it no human size, or turns it over."""
    if not plausible(fit):
        raise DataError(f"registering {what} failed: no brain of human size is in view; {advice}")
    left, _, right = np.linalg.svd(fit.matrix[:3, :3])
    turn = np.degrees(np.arccos(np.clip((np.trace(left @ right) - 1) / 2, -1, 1)))
    if turn > _MAX_TURN:
        raise DataError(
            f"registering {what} failed: the head lies {turn:.0f} degrees from where the header "
            f"says, so left and right cannot be trusted; {advice}"
        )


def check_score(score: float, least: float, what: str, advice: str) -> None:
    """Refuse a registration whose `detail_score` is under `least`."""
    if not score >= least:
        raise DataError(
            f"registering {what} failed: its score is {score:.2f}, under {least}; {advice}"
        )
