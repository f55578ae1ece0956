"""The concentration of blood in the bolus image, from tubes fitted to all segments at once.

A segment's total signal is concentration times cross-section, and its width gives the
cross-section once the blur is known. All segments share one concentration and one blur, so
segments of different calibre tell the two apart.
"""

from typing import NamedTuple

import numpy as np

from bids_petquant.imaging.vessels import tube
from bids_petquant.imaging.vessels.noise import noise_floor, whitener
from bids_petquant.imaging.vessels.segments import HALF_LENGTH, Patch, Ridges
from bids_petquant.imaging.vessels.tube import BLUR, CONCENTRATION, COURSE, FLUX, HALO, OUTLINE
from bids_petquant.kinetics.fit import Array

# Prior standard deviations of what each segment has to itself.
_OWN = np.empty(tube.N_PARAMETERS)
_OWN[FLUX] = 10, 0.2, 0.1  # any calibre, which changes slowly
_OWN[COURSE] = np.repeat([3, 3, 1, 0.3], 2)  # bends down to a radius of about 15 mm
_OWN[OUTLINE] = np.repeat([0.15, 0.1], 2)  # axes of 1.5 to 1 are usual, and so are triangles
_OWN[tube.BACKGROUND] = 0.03  # tissue cancels in the bolus image, but for its own blood
_OWN[CONCENTRATION] = 0.04  # arteries and veins differ a little over the first pass
_OWN[BLUR] = 0.03  # resolution varies with place and direction
_OWN[HALO] = 0.01

_LEARNT = ([1], [2], [7, 8], [9, 10], [11, 12], [13, 14])
"""Taper, bends and outline: their spread is learnt from the scan, starting from the above.

Under a prior that expects irregular vessels, regular ones would be taken for thinner than they are.
"""
_PRIOR_SEGMENTS = 1.0
"""What the starting spreads count for, in well-measured segments."""

_SHARED = np.array([0.5, 0.05, 0.08, 0.06])
"""Prior deviations of concentration, blur, halo, and the growth of blur 100 mm off the axis."""

_DEGREES = 4.0
"""Of the Student distribution that discounts segments which disagree with the rest."""
_COMMON_ERROR = 0.25
"""In each segment's slope, from approximations that err the same way in all of them.

It does not average out, so many faint segments of one calibre must not overrule the stated blur.
"""
_OVERLAP = 1.3
"""How often the patches count the same stretch of vessel."""
_FAINTEST = 0.35
"""The largest relative error in a segment's signal."""
_MOST_STRAIN = 50.0
"""Squared prior deviations beyond which a segment is a junction or a blob."""
_FEWEST_SEGMENTS = 3
_ROUNDS = 8


class Segment:
    """One patch of the bolus image, and the tube that is being fitted to it."""

    covariance: Array
    """Of `own`, from the last call of `descend`."""

    def __init__(self, patch: Patch, bolus: Array, own: Array) -> None:
        self.patch, self.values, self.legendre = patch, patch.of(bolus), tube.along(patch)
        self.own = own
        """The tube's parameters, less what is shared."""
        self.weight = 1.0
        # Until the noise is known, a patch counts for as many values as neighbours leave it.
        self._whiten: Array | None = None
        self.count = len(self.values) / 8
        off_axis = np.linalg.norm(patch.centre[:2] - patch.grid.scanner_axis) / 100
        self._sharing = np.zeros((tube.N_PARAMETERS, len(_SHARED)))
        self._sharing[[CONCENTRATION, BLUR, HALO, BLUR], range(4)] = 1, 1, 1, off_axis**2 - 0.25

    def parameters(self, shared: Array) -> Array:
        return self.own + self._sharing @ shared

    def signal(self, parameters: Array) -> Array:
        """The tube alone in each voxel."""
        image = tube.tube_image(self.patch, self.legendre, parameters)[0]
        return image - parameters[tube.BACKGROUND]

    def set_noise(self, correlation: list[Array], variance: Array) -> None:
        self._whiten, count = whitener(self.patch, correlation, variance)
        self.count = max(count - tube.N_PARAMETERS / 2, count / 2)

    def whitened(self, columns: Array) -> Array:
        columns = columns.astype(np.float32)
        return (columns if self._whiten is None else self._whiten @ columns).astype(float)

    def _products(self, parameters: Array) -> Array:
        """Products of the whitened Jacobian's columns and, last, of the residuals."""
        image, jacobian = tube.tube_image(self.patch, self.legendre, parameters)
        columns = self.whitened(np.column_stack([jacobian, self.values - image]))
        return columns.T @ columns

    def descend(self, shared: Array, prior: Array, steps: int) -> None:
        """Levenberg-Marquardt on its own parameters; the residuals give the noise's size."""

        def cost(products: Array, own: Array) -> float:
            return self.count * np.log(products[-1, -1]) + ((own / prior) ** 2).sum()

        products, damping = self._products(self.parameters(shared)), 1e-3
        for _ in range(steps):
            scaled = products * self.count / products[-1, -1]
            hessian = scaled[:-1, :-1] + np.diag(prior**-2)
            descent = scaled[:-1, -1] - self.own / prior**2
            step = np.linalg.solve(hessian + damping * np.diag(np.diag(hessian)), descent)
            if step @ descent < 0.05:
                break
            own = self.own + step / max(1, abs(step[0]) / 0.7, np.abs(step[OUTLINE]).max() / 0.2)
            trial = self._products(own + self._sharing @ shared)
            if cost(trial, own) < cost(products, self.own):
                self.own, products, damping = own, trial, damping / 5
            else:
                damping = max(10 * damping, 0.1)
        self._variance = products[-1, -1] / self.count
        self._curvature = products[:-1, :-1] / self._variance
        self._descent = products[:-1, -1] / self._variance
        self.covariance = np.linalg.inv(self._curvature + np.diag(prior**-2))

    def evidence(self, shared: Array, prior: Array) -> tuple[Array, Array, Array]:
        """Slope and curvature of its log-likelihood in `shared`, and how `own` follows those.

        Its own parameters are integrated out (Laplace's method) and not only maximised: with so
        many of them, the maximum alone is biased in a noisy scan.
        """
        coupling = self._curvature @ self._sharing
        follows = -self.covariance @ coupling
        slope = self._sharing.T @ self._descent + follows.T @ (self._descent - self.own / prior**2)
        volume, nudge = np.empty(3), 0.01
        for i, direction in enumerate((follows + self._sharing).T[:3]):
            moved = self._products(self.parameters(shared) + nudge * direction)[:-1, :-1]
            volume[i] = np.sum(self.covariance * (moved / self._variance - self._curvature))
        slope -= self._sharing[CONCENTRATION:].T @ volume / (2 * nudge)
        return slope, self._sharing.T @ coupling + coupling.T @ follows, follows

    def is_tube(self) -> bool:
        """Whether it stands above the noise, and is shaped like a vessel."""
        strain = ((self.own / _OWN) ** 2).sum()
        return bool(self.covariance[0, 0] < _FAINTEST**2 and strain < _MOST_STRAIN)


class Scale(NamedTuple):
    """The joint fit."""

    segments: list[Segment]
    shared: Array
    """Logarithms of concentration and of blur over the stated one; halo; growth of blur."""
    covariance: Array


def fit_scale(ridges: Ridges, bolus: Array, correlation: list[Array]) -> Scale | None:
    """Fit `bolus`, given in units of a first guess at the concentration; None without tubes."""
    shared, prior = np.zeros(len(_SHARED)), _OWN
    segments = [s for patch in ridges.patches() if (s := _aligned(ridges, patch, bolus))]
    signals = [np.maximum(segment.signal(segment.own), 0) for segment in segments]
    floor = noise_floor([s.patch for s in segments], [s.values for s in segments], signals)
    for segment, signal in zip(segments, signals, strict=True):
        segment.set_noise(correlation, signal + floor)
        segment.descend(shared, prior, 6)
    segments = [segment for segment in segments if segment.is_tube()]
    if len(segments) < _FEWEST_SEGMENTS:
        return None
    stride, step = 1.0, shared
    for _ in range(_ROUNDS):
        evidence = (segment.evidence(shared, prior) for segment in segments)
        slopes, curvatures, follows = map(np.array, zip(*evidence, strict=True))
        wanted, weights, covariance = _pool(slopes, curvatures, shared)
        stride /= 2 if wanted @ step < 0 else 1  # the curvature leaves out Laplace's term
        step = stride * wanted / max(1, np.abs(wanted).max() / 0.2)
        shared, before, prior = shared + step, prior, _learn(segments, weights, prior)
        for segment, follow, weight in zip(segments, follows, weights, strict=True):
            segment.own, segment.weight = segment.own + follow @ step, weight
            segment.descend(shared, prior, 3)
        if np.abs(step).max() < 0.01 and np.abs(prior / before - 1).max() < 0.15:
            break
    return Scale(segments, shared, covariance)


def _pool(slopes: Array, curvatures: Array, shared: Array) -> tuple[Array, Array, Array]:
    """The step in the shared parameters, each segment's weight, and their covariance."""
    step = np.zeros(len(shared))
    common = np.diag([(_COMMON_ERROR * len(slopes) / _OVERLAP) ** 2, 1e-6, 1e-6, 1e-6])
    for _ in range(20):
        squares = (slopes - curvatures @ step)[:, 0] ** 2 / curvatures[:, 0, 0]
        weights = (_DEGREES + 1) / (_DEGREES + squares)
        slope, curvature = (
            weights @ slopes / _OVERLAP,
            np.tensordot(weights, curvatures, 1) / _OVERLAP,
        )
        trust = curvature @ np.linalg.inv(curvature + common)
        precision = _SHARED**-2
        precision[1] *= (_DEGREES + 1) / (_DEGREES + ((shared + step)[1] / _SHARED[1]) ** 2)
        information = trust @ curvature + np.diag(precision)
        step = np.linalg.solve(information, trust @ slope - shared * precision)
    return step, weights, np.linalg.inv(information)


def _learn(segments: list[Segment], weights: Array, prior: Array) -> Array:
    """New spreads: squared estimates, over the number of them that the data determine."""
    squares = weights @ np.array([segment.own for segment in segments]) ** 2
    known = weights @ (1 - np.array([np.diag(s.covariance) for s in segments]) / prior**2)
    learnt = prior.copy()
    for group in _LEARNT:
        total = squares[group].mean() + _PRIOR_SEGMENTS * _OWN[group] ** 2
        learnt[group] = np.sqrt(total / (known[group].mean() + _PRIOR_SEGMENTS))
    return learnt


def _aligned(ridges: Ridges, patch: Patch, bolus: Array) -> Segment | None:
    """A rough fit, and then a new patch that is centred on the tube and parallel to it."""
    rough = Segment(patch, bolus, np.zeros(tube.N_PARAMETERS))
    rough.own[0] = np.log(np.clip(rough.values.mean() * patch.grid.radius**2, 2, 30))
    rough.descend(np.zeros(len(_SHARED)), _OWN, 6)
    offset, tilt = rough.own[COURSE].reshape(4, 2)[:2]
    if np.abs([offset, tilt]).max() > 2 * _OWN[COURSE][0]:
        return None
    direction = np.append(tilt / HALF_LENGTH, 1) @ patch.axes
    axes = np.linalg.qr(np.column_stack([direction, *patch.axes[:2]]))[0].T[[1, 2, 0]]
    axes *= np.sign((axes * patch.axes).sum(axis=1))[:, None]
    aligned = ridges.patch(patch.centre + offset @ patch.axes[:2], axes)
    rough.own[COURSE][:4] = 0
    return Segment(aligned, bolus, rough.own) if aligned else None
