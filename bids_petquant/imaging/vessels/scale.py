"""The concentration of blood in the bolus image, from tubes fitted to all segments at once.

A segment's total signal is concentration times cross-section, and its width gives the
cross-section once the blur is known. All segments share one concentration and one blur, so
segments of different calibre tell the two apart.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_petquant.imaging.vessels import tube
from bids_petquant.imaging.vessels.noise import noise_floor, whitener
from bids_petquant.imaging.vessels.segments import HALF_LENGTH, Patch, Ridges
from bids_petquant.imaging.vessels.tube import BLUR, CONCENTRATION, COURSE, FLUX, HALO, OUTLINE
from bids_petquant.kinetics.fit import Array

# Prior standard deviations of what each segment has to itself.
OWN = np.empty(tube.N_PARAMETERS)
OWN[FLUX] = 10, 0.2, 0.1  # any calibre, which changes slowly
OWN[COURSE] = np.repeat([3, 3, 1, 0.3], 2)  # bends down to a radius of about 15 mm
OWN[OUTLINE] = np.repeat([0.15, 0.1], 2)  # axes of 1.5 to 1 are usual, and so are triangles
OWN[tube.BACKGROUND] = 0.03  # tissue cancels in the bolus image, but for its own blood
OWN[CONCENTRATION] = 0.04  # arteries and veins differ a little over the first pass
OWN[BLUR] = 0.03  # resolution varies with place and direction
OWN[HALO] = 0.01

# And of what they share: concentration, blur, halo, and the growth of blur 100 mm off the axis.
SHARED = np.array([1.0, 0.07, 0.08, 0.06])

_TAIL_WEIGHT = 4.0
"""Degrees of freedom of the Student distribution that discounts segments which disagree."""
_ROUNDS = 6
LAPLACE = 1.0
DEBUG = 0
FAINT = 0.35


@dataclass(eq=False)
class Segment:
    """One patch of the bolus image, and the tube that is being fitted to it."""

    patch: Patch
    values: Array
    own: Array
    """The parameters, less what is shared."""
    whiten: Array | None = None
    """The Cholesky factor of the noise's covariance, up to a scale."""
    weight: float = 1.0

    def __post_init__(self) -> None:
        self.legendre = tube.along(self.patch)
        self.count = len(self.values) / 8
        off_axis = np.linalg.norm(self.patch.centre[:2] - self.patch.grid.scanner_axis) / 100
        self.sharing = np.zeros((tube.N_PARAMETERS, len(SHARED)))
        self.sharing[[CONCENTRATION, BLUR, HALO, BLUR], range(4)] = 1, 1, 1, off_axis**2 - 0.25

    def parameters(self, shared: Array) -> Array:
        return self.own + self.sharing @ shared

    def signal(self, shared: Array) -> Array:
        """The tube alone in each voxel."""
        image = tube.tube_image(self.patch, self.legendre, self.parameters(shared))[0]
        return image - self.own[tube.BACKGROUND]

    def products(self, parameters: Array) -> Array:
        """Products of the whitened Jacobian's columns and, last, of the residuals."""
        image, jacobian = tube.tube_image(self.patch, self.legendre, parameters)
        columns = np.column_stack([jacobian, self.values - image]).astype(np.float32)
        if self.whiten is not None:
            columns = self.whiten @ columns
        columns = columns.astype(float)
        return columns.T @ columns

    def descend(self, shared: Array, steps: int) -> None:
        """Levenberg-Marquardt on its own parameters; the noise's scale is that of the residuals."""
        count = self.count

        def cost(products: Array, own: Array) -> float:
            return count * np.log(products[-1, -1]) + ((own / OWN) ** 2).sum()

        products, damping = self.products(self.parameters(shared)), 1e-3
        for _ in range(steps):
            scaled = products * count / products[-1, -1]
            hessian = scaled[:-1, :-1] + np.diag(OWN**-2)
            descent = scaled[:-1, -1] - self.own / OWN**2
            step = np.linalg.solve(hessian + damping * np.diag(np.diag(hessian)), descent)
            if step @ descent < 0.05:
                break
            own = self.own + step / max(1, abs(step[0]) / 0.7, np.abs(step[OUTLINE]).max() / 0.2)
            trial = self.products(own + self.sharing @ shared)
            if cost(trial, own) < cost(products, self.own):
                self.own, products, damping = own, trial, damping / 5
            else:
                damping = max(10 * damping, 0.1)
        self.variance = products[-1, -1] / count
        self.curvature = products[:-1, :-1] / self.variance
        self.descent = products[:-1, -1] / self.variance
        self.covariance = np.linalg.inv(self.curvature + np.diag(OWN**-2))

    def evidence(self, shared: Array) -> tuple[Array, Array, Array]:
        """Slope and curvature of its log-likelihood in `shared`, and how `own` follows those.

        Its own parameters are integrated out (Laplace's method) and not only maximised: with so
        many of them, the maximum alone is biased in a noisy scan.
        """
        coupling = self.curvature @ self.sharing
        follows = -self.covariance @ coupling
        slope = self.sharing.T @ self.descent + follows.T @ (self.descent - self.own / OWN**2)
        for i, direction in enumerate((follows + self.sharing).T[:3] if LAPLACE else []):
            moved = self.products(self.parameters(shared) + 0.01 * direction)[:-1, :-1]
            slope[i] -= (
                LAPLACE * np.sum(self.covariance * (moved / self.variance - self.curvature)) / 0.02
            )
        return slope, self.sharing.T @ coupling + coupling.T @ follows, follows


class Scale(NamedTuple):
    """The joint fit."""

    segments: list[Segment]
    shared: Array
    """Logarithms of concentration and of blur over the stated one; halo; growth of blur."""
    covariance: Array


def fit_scale(ridges: Ridges, bolus: Array, correlation: list[Array]) -> Scale | None:
    """Fit `bolus`, given in units of a first guess at the concentration."""
    shared = np.zeros(len(SHARED))
    segments = [s for patch in ridges.patches() if (s := _aligned(ridges, patch, bolus))]
    if not segments:
        return None
    signals = [np.maximum(segment.signal(shared), 0) for segment in segments]
    floor = noise_floor([s.patch for s in segments], [s.values for s in segments], signals)
    if DEBUG:
        print(floor)
    for segment, signal in zip(segments, signals, strict=True):
        segment.whiten, segment.count = whitener(segment.patch, correlation, signal + floor)
        segment.count -= 10
        segment.descend(shared, 6)
    segments = [segment for segment in segments if _is_tube(segment, shared)]
    if not segments:
        return None
    overlap = 1.3
    for _ in range(_ROUNDS):
        slopes, curvatures, follows = map(
            np.array, zip(*(segment.evidence(shared) for segment in segments), strict=True)
        )
        step, weights, covariance = _pool(slopes, curvatures, shared, overlap)
        step /= max(1, np.abs(step).max() / 0.25)
        shared = shared + step
        for segment, follow, weight in zip(segments, follows, weights, strict=True):
            segment.own, segment.weight = segment.own + follow @ step, weight
            segment.descend(shared, 3)
        if np.abs(step).max() < 0.005:
            break
    return Scale(segments, shared, covariance)


def _pool(slopes: Array, curvatures: Array, shared: Array, overlap: float) -> tuple[Array, ...]:
    """The step in the shared parameters, each segment's weight, and their covariance."""
    step = np.zeros(len(shared))
    for _ in range(20):
        squares = (slopes - curvatures @ step)[:, 0] ** 2 / curvatures[:, 0, 0]
        weights = (_TAIL_WEIGHT + 1) / (_TAIL_WEIGHT + squares)
        information = np.tensordot(weights, curvatures, 1) / overlap + np.diag(SHARED**-2)
        step = np.linalg.solve(information, weights @ slopes / overlap - shared / SHARED**2)
    return step, weights, np.linalg.inv(information)


def _aligned(ridges: Ridges, patch: Patch, bolus: Array) -> Segment | None:
    """A rough fit, and then a new patch that is centred on the tube and parallel to it."""
    own, shared = np.zeros(tube.N_PARAMETERS), np.zeros(len(SHARED))
    values = patch.of(bolus)
    area = values.mean() * np.pi * patch.grid.radius**2
    own[0] = np.log(np.clip(area / np.pi, 2, 30))
    rough = Segment(patch, values, own)
    rough.descend(shared, 6)
    course = rough.own[COURSE].reshape(4, 2)
    if np.abs(course[:2]).max() > 6:
        return None
    direction = np.append(course[1] / HALF_LENGTH, 1) @ patch.axes
    axes = np.linalg.qr(np.column_stack([direction, *patch.axes[:2]]))[0].T[[1, 2, 0]]
    axes *= np.sign((axes * patch.axes).sum(axis=1))[:, None]
    aligned = ridges.patch(patch.centre + course[0] @ patch.axes[:2], axes)
    if aligned is None:
        return None
    own = rough.own.copy()
    own[COURSE][:4] = 0
    return Segment(aligned, aligned.of(bolus), own)


def _is_tube(segment: Segment, shared: Array) -> bool:
    """Whether the fit is well above the noise, and shaped like a vessel."""
    strain = ((segment.own / OWN) ** 2).sum()
    return bool(segment.covariance[0, 0] < FAINT**2 and strain < 50)
