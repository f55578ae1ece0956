"""Denoising of a dynamic image, with the noise measured from the image itself.

The frames are scaled to equal noise and turned into principal components. The first few hold the
signal; the rest hold only noise, and so show its level, texture and variation over the head. The
signal components are split into bands of spatial frequency, and each band goes through a Wiener
filter on the components jointly, whose covariance is that of the neighbourhood. An edge that the
strong first component shows clearly therefore survives in the weak ones.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import fft

from bids_petquant.core.threads import map_chunks, map_threads, single_threaded_blas
from bids_petquant.imaging.regions import voxel_curves
from bids_petquant.imaging.separable import along_axes, bounding_box, gaussian_means
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

N_SIGNAL = 5
"""Components filtered jointly. Delivery, washout, binding and blood need about four."""

N_NOISE = 4
"""Images of pure noise, from which its spectrum and local level are measured."""

MIN_FRAMES = N_SIGNAL + N_NOISE + 1
MIN_VOXELS = 1000
"""With fewer frames or voxels, noise cannot be told from signal."""

SHORTEST_WAVE = 4.0
"""The first band's edge, in voxels; each further band is an octave lower."""

LONGEST_WAVE = 0.3
"""Waves longer than this share of the mask's width (35 mm in a human brain) are not filtered."""

WINDOW = 1.6
"""The SD in voxels of the neighbourhood, or a quarter of the band's wavelength if that is more."""

STANDS_OUT = 3.0
"""A local variance this many times the noise's is signal, however rare it is in the image."""

ITERATIONS = 5
"""Steps of expectation-maximisation from the whole image's covariance towards the local one."""

DROP, KEEP = 0.2, 0.65
"""Wiener gains are stretched so that these become 0 and 1. Signal of twice the noise's power then
passes whole: a plain Wiener filter would take a third of such a lesion's contrast."""


def denoise(
    data: Array, mask: Array, frames: Frames, voxel_size: Sequence[float] | Array
) -> tuple[Array, dict[str, Any]]:
    """Denoise the curves of a mask's voxels.

    Parameters
    ----------
    data : (X, Y, Z, n_frames)
    mask : (X, Y, Z) booleans
    voxel_size : (3,) mm

    Returns
    -------
    curves : (n_voxels, n_frames) float32, in the order of ``data[mask]``
    record : for a sidecar. ``Applied`` is false if the scan is too small, and `curves` are its own.
    """
    curves = voxel_curves(data, mask)
    sample = curves[:: max(len(curves) // 50_000, 1)].astype(float)
    live = np.flatnonzero(sample.any(axis=0))
    if len(live) < MIN_FRAMES or len(curves) < MIN_VOXELS:
        reason = f"denoising needs {MIN_FRAMES} frames and {MIN_VOXELS} voxels"
        return curves, {"Applied": False, "Reason": reason}

    with single_threaded_blas():
        sd = _frame_noise(sample[:, live])
        box = bounding_box(mask, 3)
        # Transposed, the frames of a Fortran-ordered image are C-ordered volumes.
        volumes = data[box].T
        space = _Space(mask[box].T, np.asarray(voxel_size, float)[::-1])
        components = _components([volumes[frame] for frame in live], sd, space)
        analysis, synthesis = np.zeros((2, len(frames), components.shape[1]), np.float32)
        analysis[live], synthesis[live] = components / sd[:, None], components * sd[:, None]

        images = np.empty((analysis.shape[1], *space.mask.shape), np.float32)

        def project(plane: int) -> None:
            images[:, plane] = np.tensordot(analysis.T, volumes[:, plane], 1)

        map_threads(project, range(images.shape[1]))
        signal = _filter(images[:N_SIGNAL], images[N_SIGNAL:], space).T[mask[box]]
        weights = np.zeros(len(frames), np.float32)
        weights[live] = 1 / sd
        _rebuild(curves, signal, analysis[:, :N_SIGNAL], synthesis[:, :N_SIGNAL], weights, space)

    noise = np.zeros(len(frames))
    noise[live] = sd
    return curves, {
        "Applied": True,
        "Method": "local multi-band Wiener filter on principal components",
        "Components": N_SIGNAL,
        "FrameNoiseSD": noise.tolist(),
    }


class _Space:
    """The box about the mask: its spatial frequencies, and local means within the mask."""

    def __init__(self, mask: Array, voxel_size: Array) -> None:
        self.mask = np.ascontiguousarray(mask)
        self.inside = self.mask.astype(np.float32)
        # Lengths are in units of the side of a cube as large as a voxel.
        self.step = voxel_size / voxel_size.prod() ** (1 / 3)
        self._to_waves = [
            fft.dct(np.eye(n, dtype=np.float32), norm="ortho", axis=0) for n in mask.shape
        ]

    def to_waves(self, volume: Array) -> Array:
        return along_axes(self._to_waves, volume)

    def from_waves(self, waves: Array) -> Array:
        return along_axes([matrix.T for matrix in self._to_waves], waves)

    def longer_than(self, wavelength: float) -> Array:
        """A smooth low-pass filter that halves waves of that length."""
        z, y, x = (
            (np.arange(n, dtype=np.float32) * np.float32(wavelength / (2 * n * step))) ** 2
            for n, step in zip(self.mask.shape, self.step, strict=True)
        )
        return np.exp2(-np.minimum((z[:, None, None] + y[:, None] + x) ** 2, 30))

    def smoothing(self, sd: float) -> list[Array]:
        return [gaussian_means(n, sd / s) for n, s in zip(self.mask.shape, self.step, strict=True)]

    def cells(self, spacing: float, sd: float) -> tuple[list[Array], list[Array]]:
        """Matrices to Gaussian means on a coarse grid, and back by linear interpolation."""
        down, up = [], []
        for n, step in zip(self.mask.shape, self.step, strict=True):
            centres = np.linspace(0, n - 1, min(n, int(np.ceil((n - 1) * step / spacing)) + 1))
            down.append(gaussian_means(n, sd / step, centres))
            hats = [np.interp(np.arange(n), centres, unit) for unit in np.eye(len(centres))]
            up.append(np.array(hats, np.float32).T)
        return down, up

    def local_mean(self, values: Array, sd: float) -> Array:
        """Local means of one value for each voxel, in the order of `voxel_curves`."""
        volume, matrices = np.zeros_like(self.inside), self.smoothing(sd)
        volume.T[self.mask.T] = values
        total, weight = (along_axes(matrices, v).T[self.mask.T] for v in (volume, self.inside))
        return total / weight


def _frame_noise(sample: Array) -> Array:
    """Each frame's noise SD: what factor analysis leaves of ``(n_voxels, n_frames)`` curves."""
    scale = np.sqrt((sample**2).mean(axis=0))
    n = len(scale)
    moments = (sample / scale).T @ (sample / scale) / len(sample)
    # No image is less noisy than its own rounding to float32.
    moments += 1e-12 * np.eye(n)
    variance = 1 / np.diag(np.linalg.inv(moments))
    for _ in range(10):
        values, vectors = np.linalg.eigh(moments / np.sqrt(np.outer(variance, variance)))
        # Noise has eigenvalues near one, spread by sampling.
        noise = max(np.searchsorted(values, 1.25 * (1 + np.sqrt(n / len(sample))) ** 2), n - n // 3)
        shares = vectors[:, :noise] ** 2 + 1e-12
        variance = np.maximum(variance * (shares @ values[:noise]) / shares.sum(axis=1), 1e-12)
    return scale * np.sqrt(variance)


def _components(volumes: Sequence[Array], sd: Array, space: _Space) -> Array:
    """``(n_frames, N_SIGNAL + N_NOISE)`` orthonormal mixtures of the frames: signal, then noise.

    Weak components are found in smoothed frames, where they stand further above the noise.
    """
    down, _ = space.cells(WINDOW, 0.75 * WINDOW)
    inside = along_axes(down, space.inside) > 0
    smooth = map_threads(lambda volume: along_axes(down, volume * space.inside)[inside], volumes)
    scaled = np.array(smooth) / sd[:, None]
    vectors = np.linalg.eigh(scaled @ scaled.T)[1][:, ::-1]
    # Random mixtures of the weakest components weigh the frames evenly, as single ones need not.
    rest = vectors[:, max(N_SIGNAL, min(len(sd) // 3, len(sd) - N_NOISE)) :]
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((rest.shape[1], N_NOISE)))[0]
    return np.hstack([vectors[:, :N_SIGNAL], rest @ mixing])


def _filter(signal: Array, noise: Array, space: _Space) -> Array:
    """The filtered signal images. Both stacks of images are overwritten with their spectra."""
    resolved = _resolved(signal[0], noise, space)
    for stack in (signal, noise):
        stack[:] = map_threads(space.to_waves, stack)
    result = np.zeros_like(signal)
    for band, window in _bands(resolved, space):

        def in_band(waves: Array, band: Array = band) -> Array:
            return space.from_waves(waves * band)

        if window:
            level = sum(map_threads(lambda waves: in_band(waves) ** 2, noise)) / len(noise)
            _add_wiener(result, map_threads(in_band, signal), np.asarray(level), window, space)
        else:
            result += map_threads(in_band, signal)
    return result


def _resolved(strongest: Array, noise: Array, space: _Space) -> Array:
    """The share of each spatial frequency that is signal, in the strongest component."""
    taper = along_axes(space.smoothing(WINDOW), space.inside)
    # One wave's power is as uncertain as it is large, so neighbouring waves are averaged.
    smoothing = [gaussian_means(n, 3.0) for n in taper.shape]
    powers = map_threads(lambda image: space.to_waves(image * taper) ** 2, [strongest, *noise])
    total, unwanted = (along_axes(smoothing, p) for p in (powers[0], np.mean(powers[1:], axis=0)))
    return 1 - unwanted / np.maximum(np.maximum(total, unwanted), np.finfo(np.float32).tiny)


def _bands(resolved: Array, space: _Space) -> Iterator[tuple[Array, float]]:
    """Filters that sum to one, each with its neighbourhood's SD; zero means no filtering.

    The first takes the detail that the scanner does not resolve, which is nearly all noise.
    """
    longest = LONGEST_WAVE * space.mask.sum() ** (1 / 3)
    coarsest = space.longer_than(max(longest, SHORTEST_WAVE))
    resolved = np.maximum(resolved, coarsest)
    yield 1 - resolved, WINDOW
    wavelength, rest = SHORTEST_WAVE, resolved
    while wavelength < longest / np.sqrt(2):
        lower = np.maximum(resolved * space.longer_than(wavelength), coarsest)
        yield rest - lower, max(WINDOW, wavelength / 4)
        wavelength, rest = 2 * wavelength, lower
    yield rest - coarsest, max(WINDOW, longest / 4)
    yield coarsest, 0.0


def _add_wiener(
    result: Array, images: Sequence[Array], noise: Array, window: float, space: _Space
) -> None:
    """Add to `result` the local Wiener estimate of one band's images; `noise` is its square."""
    down, up = space.cells(1.25 * window, window)
    weight = along_axes(down, space.inside)
    near = weight > 1e-3
    wide, _ = space.cells(1.25 * window, 2 * window)
    level = along_axes(wide, noise * space.inside)[near] / along_axes(wide, space.inside)[near]
    level = np.maximum(level, 1e-6) * weight[near]

    n = len(images)
    moments = np.empty((near.sum(), n, n))

    def measure(i: int) -> None:
        masked = images[i] * space.inside
        for j in range(i + 1):
            moments[:, i, j] = moments[:, j, i] = along_axes(down, masked * images[j])[near] / level

    map_threads(measure, range(n))
    # A variance that started at zero could never grow, so each starts a little above it.
    average = np.average(moments, axis=0, weights=weight[near])
    typical = _of_eigenvalues(average, lambda e: np.maximum(e - 1, 0.05))
    gains = np.concatenate(map_chunks(lambda c: _gains(moments[c], typical), len(moments), 2048))

    def apply(i: int) -> None:
        coarse = np.zeros_like(weight)
        for j in range(n):
            coarse[near] = gains[:, i, j]
            result[i] += along_axes(up, coarse) * images[j]

    map_threads(apply, range(n))


def _gains(moments: Array, typical: Array) -> Array:
    """Wiener gains from ``(m, n, n)`` local second moments, in units of the noise's variance.

    A neighbourhood is too small to estimate a covariance alone, so the estimate starts from the
    `typical` one, with whatever stands out added, and stops after a few steps.
    """
    unit = np.eye(len(typical))
    signal = typical + _of_eigenvalues(moments, lambda e: np.maximum(e - STANDS_OUT, 0))
    for _ in range(ITERATIONS):
        gains = unit - np.linalg.inv(signal + unit)
        signal = gains @ moments @ gains + gains
    return _of_eigenvalues(signal, lambda e: np.interp(e / (e + 1), (DROP, KEEP), (0, 1)))


def _of_eigenvalues(matrices: Array, function: Callable[[Array], Array]) -> Array:
    """Symmetric matrices with `function` applied to their eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def _rebuild(
    curves: Array, signal: Array, analysis: Array, synthesis: Array, weights: Array, space: _Space
) -> None:
    """Overwrite `curves` with the filtered `signal`, and any remainder that is more than noise.

    A small structure with kinetics of its own may be missing from the components. Its remainder
    is then far larger than that of the tissue around, and is kept.
    """

    def remainder(rows: slice) -> Array:
        return curves[rows] - (curves[rows] @ analysis) @ synthesis.T

    energy = np.concatenate(
        map_chunks(lambda rows: ((remainder(rows) * weights) ** 2).sum(axis=1), len(curves))
    )
    here, around = (space.local_mean(energy, sd) for sd in (WINDOW / 3, 3 * WINDOW))
    keep = np.maximum(1 - 2 * around / np.maximum(here, 1e-20), 0)

    def write(rows: slice) -> None:
        # Voxels outside the field of view stay empty.
        seen = curves[rows].any(axis=1, keepdims=True)
        curves[rows] = (signal[rows] @ synthesis.T + keep[rows, None] * remainder(rows)) * seen

    map_chunks(write, len(curves))
