"""From activity in a head to the voxels of an image: sampling, blur and noise.

The head is sampled on a grid finer than the image's. One matrix for each axis then blurs it and
averages it over the image's voxels, so nothing is aliased and the width may vary with position.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.special import ndtr

from bids_petquant.imaging.separable import along_axes
from bids_petquant.imaging.stc import FWHM_PER_SIGMA
from bids_petquant.kinetics.compiled import kernel
from bids_petquant.kinetics.fit import Array
from bids_petquant.simulation.anatomy import ORIGIN
from bids_petquant.simulation.design import Design
from bids_petquant.simulation.vessels import Vessels

_HALO_WIDTH, _LOBE_WIDTH = 3.0, 1.6  # relative to the core
_HEAD_BOX = np.array([[-92, -128, -130], [92, 96, 102]])  # MNI mm that hold a head of size one
_LONGEST_STEP = 1.4  # mm, of the fine grid: half the thickness of cortex
_MARGIN = 12.0  # mm beyond the field of view from which activity still spills in
_NOISE_WIDTH = 0.7  # of the kernel that correlates noise, relative to the blur
_BACKGROUND = 0.3  # share of the variance from elsewhere on the lines of response
_SMALLEST_BORE = 128.0  # radius in mm of the reconstructed circle


def point_spread(design: Design) -> list[tuple[float, Array]]:
    """The blur as Gaussians (weight, three SDs), whose sum has the design's FWHM."""
    weights = np.array([1 - design.tails + design.ringing, design.tails, -design.ringing])
    widths = np.array([1, _HALO_WIDTH, _LOBE_WIDTH])
    radius = np.linspace(0, 3, 3001)
    profile = np.exp(-0.5 * (radius[:, None] / widths) ** 2) @ (weights / widths**3)
    core = np.broadcast_to(design.fwhm, 3) / (2 * radius[np.argmax(profile < profile[0] / 2)])
    return [(float(w), core * width) for w, width in zip(weights, widths, strict=True) if w]


def _single(matrix: Array) -> Array:
    """In single precision, without the subnormal numbers that make products slow."""
    return np.where(np.abs(matrix) < 1e-7, 0, matrix).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Placed:
    """A head in one position, on a scanner's fine grid."""

    codes: Array
    points: Array
    """Of the vessels, in fine voxels."""
    shares: Array
    """The fraction of a fine voxel that each point stands for."""
    kinds: Array


class Scanner:
    """The image's grid, centred on the origin, and a fine grid over the head within it."""

    def __init__(self, design: Design, pose: Array) -> None:
        self.design = design
        self.voxel, shape = np.array(design.voxel_size, float), np.array(design.shape)
        self.affine = from_matvec(np.diag(self.voxel), -self.voxel * (shape - 1) / 2)
        self.centres = [(np.arange(n) - (n - 1) / 2) * self.voxel[i] for i, n in enumerate(shape)]

        self.split = np.ceil(self.voxel / min(_LONGEST_STEP, np.min(design.fwhm) / 2)).astype(int)
        self.step = self.voxel / self.split
        middle = apply_affine(pose, _HEAD_BOX.mean(axis=0))
        # A degree moves the head's outline by up to half a mm, or by two about the neck.
        slack = design.warp + design.pose[1] / 2 + design.motion[0] + 2 * design.motion[1]
        half = np.ptp(_HEAD_BOX, axis=0) / 2 * design.head_size + slack
        edge = shape * self.voxel / 2
        low = np.maximum(middle - half - _MARGIN / 2, -edge - _MARGIN)
        low[2] = -edge[2] - _MARGIN  # the neck runs on
        high = np.minimum(middle + half + _MARGIN / 2, edge + _MARGIN)
        self.first = np.floor((low + edge) / self.voxel).astype(int)
        """The image voxel at which the fine grid starts; it is negative outside the image."""
        self.count = np.maximum(np.ceil((high + edge) / self.voxel).astype(int) - self.first, 1)
        self.corner = self.first * self.voxel - edge + self.step / 2
        self._blurs = [(w, self._blur_matrices(sd)) for w, sd in point_spread(design)]

    def _blur_matrices(self, sd: Array) -> list[Array]:
        matrices = []
        for axis, centres in enumerate(self.centres):
            n = self.count[axis] * self.split[axis]
            source = self.corner[axis] + np.arange(n) * self.step[axis]
            growth = self.design.blur_growth * (axis < 2)
            width = sd[axis] * (1 + growth * (source / 100) ** 2)
            gap, half = centres[:, None] - source, self.voxel[axis] / 2
            caught = ndtr((gap + half) / width) - ndtr((gap - half) / width)
            matrices.append(_single(caught / self.split[axis]))
        return matrices

    def place(self, codes: Array, vessels: Vessels, pose: Array) -> Placed:
        """Sample a head, which `pose` carries from its own coordinates to the scanner's."""
        to_head = np.linalg.inv(pose) @ from_matvec(np.diag(self.step), self.corner)
        fine = np.empty(self.count * self.split, np.uint16)
        _sample(codes, from_matvec(np.eye(3), -ORIGIN) @ to_head, self.first * self.split, fine)
        points = np.ascontiguousarray(apply_affine(np.linalg.inv(to_head), vessels.points))
        within = ((points > 0.5) & (points < np.array(fine.shape) - 1.5)).all(axis=1)
        shares = vessels.volumes[within] / self.step.prod()
        return Placed(fine, points[within], shares, vessels.kinds[within])

    def image(self, head: Placed, tissue: Array, blood: Array) -> Array:
        """The blurred image, given the activity of each code and of each kind of vessel."""
        fine = np.empty(head.codes.shape, np.float32)
        tissue = tissue.astype(np.float32)
        _fill(head.codes, tissue, head.points, head.shares, blood[head.kinds], fine)
        return np.asarray(sum(w * along_axes(matrices, fine) for w, matrices in self._blurs))

    def commonest(self, head: Placed, coarser: Array) -> Array:
        """The commonest value of ``coarser[code]`` in each voxel of the image."""
        out = np.zeros(self.design.shape, np.uint16)
        _vote(head.codes, coarser.astype(np.uint16), self.split, self.first, out)
        return out

    def vessel_fraction(self, head: Placed, chosen: Array) -> Array:
        """The share of each voxel of the image that the `chosen` points fill."""
        shape = self.design.shape
        voxels = np.floor((head.points + 0.5) / self.split).astype(int) + self.first
        chosen = chosen & ((voxels >= 0) & (voxels < shape)).all(axis=1)
        flat = np.ravel_multi_index(tuple(voxels[chosen].T), shape)
        filled = np.bincount(flat, head.shares[chosen], np.prod(shape)) / self.split.prod()
        return np.minimum(filled, 1).reshape(shape).astype(np.float32)

    @property
    def outside_bore(self) -> Array:
        """``(X, Y)``: the corners that the scanner does not reconstruct."""
        x, y, _ = self.centres
        return np.hypot(x[:, None], y) > max(x[-1], y[-1], _SMALLEST_BORE)

    def add_noise(self, image: Array, grey: Array) -> None:
        """Add noise to an F-ordered ``(X, Y, Z, n_frames)`` image, in place.

        Variance follows the activity, near and far, over the frame's duration and the fraction
        that has not decayed, and rises towards the ends of the scanner.
        """
        design, frames = self.design, self.design.frames
        random, z = design.random("noise"), self.centres[2]
        sds = np.broadcast_to(design.fwhm, 3)[::-1] / FWHM_PER_SIGMA * _NOISE_WIDTH
        axes = self.centres[::-1]  # a transposed frame is C-ordered
        correlate = [_gaussian_rows(c, sd, 2) for c, sd in zip(axes, sds, strict=True)]
        spread = [_gaussian_rows(c, sd, 1) for c, sd in zip(axes, (10, 40, 40), strict=True)]
        factors = [np.linalg.svd(matrix) for matrix in spread]  # wide smoothing has low rank
        down = [_single(vt[s > 1e-4]) for _, s, vt in factors]
        up = [_single((u * s)[:, s > 1e-4]) for u, s, _ in factors]
        # Sensitivity falls linearly over the outer half of each side.
        towards_end = np.clip(2 * np.abs(z) / max(z[-1], 1e-9) - 1, 0, 1)
        sensitivity = 1 + towards_end * (1 / max(design.end_slice_noise, 1e-3) ** 2 - 1)
        counts = frames.weights("counts")

        def variance(index: int) -> Array:
            near = np.maximum(image[..., index].T, 0)
            far = np.maximum(along_axes(up, along_axes(down, near)), 0)
            scale = (1 / (counts[index] * sensitivity)).astype(np.float32)[:, None, None]
            return ((1 - _BACKGROUND) * near + _BACKGROUND * far) * scale

        late = np.flatnonzero(frames.past((frames.start[0] + frames.end[-1]) / 2)).tolist()
        level = np.mean([image[..., i][grey].mean() for i in late])
        gain = design.noise * level / np.sqrt(np.mean([variance(i).T[grey].mean() for i in late]))
        for index in range(len(frames)):
            frame = image[..., index].T
            sd = np.sqrt(variance(index)) * np.float32(gain)
            normal = along_axes(correlate, random.standard_normal(frame.shape, np.float32))
            if design.positive_noise:
                frame[:] = _skewed(frame, sd, normal)
            else:
                frame += sd * normal


def _gaussian_rows(centres: Array, sd: float, norm: int) -> Array:
    """Smoothing that keeps the mean (`norm` 1) or the variance of white noise (`norm` 2)."""
    rows = np.exp(-0.5 * ((centres[:, None] - centres) / sd) ** 2)
    return _single(rows / np.linalg.norm(rows, norm, axis=1, keepdims=True))


def _skewed(mean: Array, sd: Array, normal: Array) -> Array:
    """Squared Gaussian values of that mean and SD.

    Their SD cannot pass √2 times their mean, so cold voxels are quiet, as they are after OSEM.
    """
    mean = np.maximum(mean, 0)
    steady = np.sqrt(np.maximum(mean**2 - sd**2 / 2, 0))
    return (np.sqrt(steady) + np.sqrt(np.maximum(mean - steady, 0)) * normal) ** 2


@kernel
def _sample(codes: Array, matrix: Array, first: Array, out: Array) -> None:
    """Look up the code at one point in each fine voxel, a different one from voxel to voxel.

    Sampling at the centres would not see a shift of under half a millimetre. The pattern is
    fixed to the image, in which `out` starts at `first`.
    """
    nx, ny, nz = codes.shape
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                # Steps of irrational fractions of 1024 spread the offsets evenly in every plane.
                p, q, r = i + first[0], j + first[1], k + first[2]
                a = i - 0.5 + ((459 * p + 773 * q + 584 * r) & 1023) / 1024
                b = j - 0.5 + ((584 * p + 459 * q + 773 * r) & 1023) / 1024
                c = k - 0.5 + ((773 * p + 584 * q + 459 * r) & 1023) / 1024
                x = matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3] + 0.5
                y = matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3] + 0.5
                z = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3] + 0.5
                inside = 0 <= x < nx and 0 <= y < ny and z < nz
                out[i, j, k] = codes[int(x), int(y), max(int(z), 0)] if inside else 0


@kernel
def _fill(
    codes: Array, tissue: Array, points: Array, shares: Array, blood: Array, out: Array
) -> None:
    """Give each fine voxel its tissue's activity, then let blood displace tissue.

    Quadratic weights keep each point's position and add nothing to its width.
    """
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                out[i, j, k] = tissue[codes[i, j, k]]
    weights = np.empty((3, 3))
    for n in range(len(shares)):
        for axis in range(3):
            d = points[n, axis] - int(points[n, axis] + 0.5)
            weights[axis, 0] = d * (d - 1) / 2
            weights[axis, 1] = 1 - d * d
            weights[axis, 2] = d * (d + 1) / 2
        i, j, k = int(points[n, 0] + 0.5), int(points[n, 1] + 0.5), int(points[n, 2] + 0.5)
        excess = shares[n] * (blood[n] - tissue[codes[i, j, k]])
        for a in range(3):
            for b in range(3):
                row = excess * weights[0, a] * weights[1, b]
                for c in range(3):
                    out[i + a - 1, j + b - 1, k + c - 1] += row * weights[2, c]


@kernel
def _vote(codes: Array, coarser: Array, split: Array, first: Array, out: Array) -> None:
    votes = np.zeros(65536, np.int32)
    sx, sy, sz = split[0], split[1], split[2]
    seen = np.empty(sx * sy * sz, np.uint16)
    for i in range(max(first[0], 0), min(first[0] + codes.shape[0] // sx, out.shape[0])):
        for j in range(max(first[1], 0), min(first[1] + codes.shape[1] // sy, out.shape[1])):
            for k in range(max(first[2], 0), min(first[2] + codes.shape[2] // sz, out.shape[2])):
                n = 0
                for a in range((i - first[0]) * sx, (i - first[0] + 1) * sx):
                    for b in range((j - first[1]) * sy, (j - first[1] + 1) * sy):
                        for c in range((k - first[2]) * sz, (k - first[2] + 1) * sz):
                            seen[n] = coarser[codes[a, b, c]]
                            votes[seen[n]] += 1
                            n += 1
                # Ties go to a different corner in each voxel, so that labels do not shift.
                best = seen[(i + 3 * j + 5 * k) % n]
                for m in range(n):
                    if votes[seen[m]] > votes[best]:
                        best = seen[m]
                for m in range(n):
                    votes[seen[m]] = 0
                out[i, j, k] = best
