"""Values between voxels. These loops are several times as fast as scipy.ndimage's."""

from functools import cache

import numpy as np

from bids_petquant.imaging.separable import along_axes
from bids_petquant.kinetics.compiled import kernel
from bids_petquant.kinetics.fit import Array


def linear(data: Array, to_voxels: Array, points: Array, margin: float | Array = -np.inf) -> Array:
    """Trilinear interpolation.

    Parameters
    ----------
    data : (X, Y, Z) or (X, Y, Z, n_channels); copied unless it is float32 in C order
    to_voxels : (4, 4), from the coordinates of `points` to indices of `data`
    points : (3, ...)
    margin : one or three numbers of voxels
        A point that is not this far inside the outermost voxels' centres gives NaN. By default the
        edge's values go on for ever.

    Returns
    -------
    (...) or (n_channels, ...), float32
    """
    channels = np.require(data, np.float32, ["C", "W"]).reshape(*data.shape[:3], -1)
    flat = np.require(points, np.float32, ["C", "W"]).reshape(3, -1)
    values = np.empty((channels.shape[3], flat.shape[1]), np.float32)
    _linear(channels, np.array(to_voxels, float, order="C"), flat, np.zeros(3) + margin, values)
    return values.reshape(data.shape[3:] + points.shape[1:])


def cubic(image: Array, to_voxels: Array) -> Array:
    """A 3-D image moved on its own grid: voxel v gets the value at ``to_voxels @ v``.

    The kernel is the cubic O-MOMS, a B-spline plus 1/42 of its second derivative,
    which blurs least of all that span four voxels. Beyond the edge, the edge's values go on.
    """
    # Frames are in Fortran order, so the loops run over the transpose.
    transposed = np.ascontiguousarray(image.T, np.float32)
    padded = along_axes([_prefilter(length) for length in transposed.shape], transposed)
    result = np.empty(transposed.shape, np.float32)
    matrix = np.array(to_voxels[[2, 1, 0]][:, [2, 1, 0, 3]], float, order="C")
    _cubic(padded, matrix, result)
    return result.T


@cache
def _prefilter(length: int) -> Array:
    """``(length + 3, length)``: from samples to the kernel's coefficients, mirrored at the ends."""
    padding = np.pad(np.eye(length), ((1, 2), (0, 0)), "reflect")
    rows = padding @ np.linalg.inv((4 * padding[:-3] + 13 * padding[1:-2] + 4 * padding[2:-1]) / 21)
    return np.where(np.abs(rows) > 1e-7, rows, 0).astype(np.float32)


@kernel
def _linear(data: Array, m: Array, points: Array, margin: Array, values: Array) -> None:
    last_i, last_j, last_k = data.shape[0] - 1, data.shape[1] - 1, data.shape[2] - 1
    for p in range(points.shape[1]):
        a, b, c = points[0, p], points[1, p], points[2, p]
        x = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]
        y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]
        z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
        if not (
            margin[0] <= x <= last_i - margin[0]
            and margin[1] <= y <= last_j - margin[1]
            and margin[2] <= z <= last_k - margin[2]
        ):
            for channel in range(data.shape[3]):
                values[channel, p] = np.nan
            continue
        x, y, z = min(max(x, 0.0), last_i), min(max(y, 0.0), last_j), min(max(z, 0.0), last_k)
        i, j, k = np.uint32(x), np.uint32(y), np.uint32(z)
        i1, j1 = np.uint32(min(x + 1, last_i)), np.uint32(min(y + 1, last_j))
        k1 = np.uint32(min(z + 1, last_k))
        x, y, z = x - i, y - j, z - k
        for channel in range(data.shape[3]):
            v00 = data[i, j, k, channel] * (1 - z) + data[i, j, k1, channel] * z
            v01 = data[i, j1, k, channel] * (1 - z) + data[i, j1, k1, channel] * z
            v10 = data[i1, j, k, channel] * (1 - z) + data[i1, j, k1, channel] * z
            v11 = data[i1, j1, k, channel] * (1 - z) + data[i1, j1, k1, channel] * z
            values[channel, p] = (v00 + (v01 - v00) * y) * (1 - x) + (v10 + (v11 - v10) * y) * x


@kernel
def _spline_weights(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return (
        s * s * s / 6 + s / 42,
        13 / 21 + t / 14 - t * t * (1 - t / 2),
        13 / 21 + s / 14 - s * s * (1 - s / 2),
        t * t * t / 6 + t / 42,
    )


@kernel
def _cubic(padded: Array, m: Array, result: Array) -> None:
    ni, nj, nk = result.shape
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for a in range(ni):
        for b in range(nj):
            for c in range(nk):
                x = min(max(m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3], 0.0), ni - 1)
                y = min(max(m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3], 0.0), nj - 1)
                z = min(max(m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3], 0.0), nk - 1)
                i, j, k = np.uint64(x), np.uint64(y), np.uint64(z)
                wx, wy = _spline_weights(x - i), _spline_weights(y - j)
                w0, w1, w2, w3 = _spline_weights(z - k)
                s0 = s1 = s2 = s3 = 0.0
                for di in range(4):
                    for dj in range(4):
                        row, column, w = i + np.uint64(di), j + np.uint64(dj), wx[di] * wy[dj]
                        s0 += w * padded[row, column, k]
                        s1 += w * padded[row, column, k + one]
                        s2 += w * padded[row, column, k + two]
                        s3 += w * padded[row, column, k + three]
                result[a, b, c] = w0 * s0 + w1 * s1 + w2 * s2 + w3 * s3
