"""How noise is correlated between voxels, measured from the scan itself."""

import numpy as np
from scipy.linalg import cholesky, lapack

from bids_petquant.imaging.vessels.bolus import weighted_sum
from bids_petquant.imaging.vessels.segments import Grid, Patch
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_WHITE_SHARE = 0.03
"""Of the variance, treated as uncorrelated: no model of a vessel holds in the finest detail."""
_REACH_MM = 10.0
_LAGS = 64
_BACKGROUND_MM = 6.0
_BACKGROUND_SHARE = 0.1
"""Of the noise's variance: tissue that the bolus image does not quite cancel."""


def noise_correlation(
    data: Array, frames: Frames, grid: Grid, tissue: Array, first: int, inside: Array
) -> list[Array]:
    """The correlation at each lag along each axis.

    From frame `first` on, activity changes smoothly, so a frame less the line through its
    neighbours is noise.
    """
    lags = np.ceil(_REACH_MM / grid.size).astype(int) + 1
    sums = [np.zeros(count) for count in lags]
    first = min(first, len(frames) - 3)
    for middle in range(first + 1, min(first + 5, len(frames) - 1)):
        before, now, after = frames.mid[middle - 1 : middle + 2]
        weights = np.zeros(len(frames))
        weights[[middle - 1, middle + 1]] = after - now, now - before
        weights /= -(weights @ tissue) / tissue[middle]
        weights[middle] = 1
        noise = grid.take(weighted_sum(data, weights)) * inside / np.float32(tissue[middle])
        for axis, total in enumerate(sums):
            lines = np.moveaxis(noise, axis, 0)
            for lag in range(min(len(total), len(lines))):
                total[lag] += np.sum(lines[lag:] * lines[: len(lines) - lag], dtype=float)
    return [_valid(total / total[0] if total[0] else np.eye(len(total))[0]) for total in sums]


def _valid(correlation: Array, length: int = _LAGS) -> Array:
    """The nearest correlation with no negative power, for lags up to `length`."""
    padded = np.pad(correlation, (0, length + 1 - len(correlation)))
    valid = np.fft.irfft(np.maximum(np.fft.hfft(padded)[: length + 1], 0))[:length]
    return valid / valid[0] * (np.abs(valid) > 1e-9)  # subnormal products would be slow


def noise_floor(patches: list[Patch], values: list[Array], signals: list[Array]) -> float:
    """The most likely constant in ``variance ~ signal + constant``.

    It is small after OSEM, whose noise follows the local activity, and large after filtered
    back-projection. Differences between neighbours hold noise, and little of a model's error.
    """
    floors, misfit = np.geomspace(0.01, 3, 30), 0.0
    for patch, value, signal in zip(patches, values, signals, strict=True):
        pairs = np.abs(np.diff(patch.voxels, axis=0)).sum(axis=1) == 1
        variance = (signal[1:] + signal[:-1])[pairs] / 2 + floors[:, None]
        squares = np.diff(value - signal)[pairs] ** 2
        misfit += pairs.sum() * np.log((squares / variance).mean(axis=1)) + np.log(variance).sum(1)
    return float(floors[np.argmin(misfit)])


def whitener(patch: Patch, correlation: list[Array], variance: Array) -> tuple[Array, float]:
    """A matrix that makes a patch's noise white, and the sum of squares that it is left with.

    The matrix allows for more than noise: for a smooth, uneven background, and for some error in
    the finest detail. `variance` is that of each voxel, up to a common factor.
    """
    deviation = np.sqrt(variance / variance.mean()).astype(np.float32)
    smooth = [np.exp(-0.5 * (np.arange(_LAGS) * s / _BACKGROUND_MM) ** 2) for s in patch.grid.size]
    covariance = _separable(patch, correlation)
    covariance.flat[:: len(covariance) + 1] += _WHITE_SHARE
    covariance *= deviation
    covariance *= deviation[:, None]
    covariance += np.float32(_BACKGROUND_SHARE) * _separable(patch, smooth)
    root = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    matrix = lapack.strtri(root, lower=True, overwrite_c=True)[0]
    imagined = _WHITE_SHARE * np.einsum("ij,ij->j", matrix, matrix) @ deviation**2
    return matrix, len(matrix) - float(imagined)


def _separable(patch: Patch, by_lag: list[Array]) -> Array:
    """``(n, n)``: the product over the axes of a function of each pair of voxels' lag."""
    product = np.ones((len(patch.voxels),) * 2, np.float32)
    for index, values in zip((patch.voxels - patch.voxels.min(axis=0)).T, by_lag, strict=True):
        span = np.arange(index.max() + 1)
        product *= values.astype(np.float32)[np.abs(span[:, None] - index)][index]
    return product
