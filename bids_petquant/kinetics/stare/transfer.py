"""The source-to-target tissue model, and the minimisation of STARE's cost."""

import numpy as np

from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_COINCIDENT = 1e-5
"""Rates closer than this, per minute, are treated as one in a divided difference."""
_STARTS = 6
_LEVELS = 10.0 ** -np.arange(1.0, 9.1, 1.0)
"""Barrier weights, as fractions of the cost at the middle of the bounds."""
_STEPS_PER_LEVEL = 12
_STEP_LENGTHS = 0.4 ** np.arange(8)


def net_influx(rates: Array) -> Array:
    """Ki from K1, k2 and k3 along the last axis."""
    return rates[..., 0] * rates[..., 2] / (rates[..., 1] + rates[..., 2])


class SourceToTarget:
    """Target curves as a function of one source curve (Bartlett et al. 2022, equation 3).

    The paper's two exponentials are regrouped into a divided difference, which stays finite where
    the target's k2 + k3 equals the source's k3.
    """

    def __init__(self, frames: Frames, source: Array) -> None:
        self.source = source
        self._curve = FramedCurve.of(frames, *frames.interpolate(source))

    def __call__(self, source_rates: Array, target_rates: Array) -> tuple[Array, Array, Array]:
        """The targets' curves and their derivatives.

        Parameters
        ----------
        source_rates : (..., 3) K1, k2, k3
        target_rates : (..., n_targets, 3)

        Returns
        -------
        curves : (..., n_targets, n_frames)
        by_source, by_target : (..., n_targets, n_frames, 3)
        """
        k1s, k2s, k3s = (source_rates[..., None, None, i] for i in range(3))
        k1, k2, k3 = (target_rates[..., None, i] for i in range(3))
        gap = k2 + k3 - k3s
        gap = np.where(np.abs(gap) < _COINCIDENT, _COINCIDENT, gap)
        slow, slow_slope = self._curve.convolve(k3s[..., 0])
        fast, fast_slope = self._curve.convolve((k3s + gap)[..., 0])
        divided = (slow - fast) / gap
        ratio, gain = k1 / k1s, k2s * (k3 - k3s)
        curves = ratio * (self.source + (k2s - k2) * fast + gain * divided)
        by_sum = (k2s - k2) * fast_slope - gain * (fast_slope + divided) / gap
        by_source = (
            -curves / k1s,
            ratio * (fast + (k3 - k3s) * divided),
            ratio * (gain * (slow_slope + divided) / gap - k2s * divided),
        )
        by_target = (curves / k1, ratio * (by_sum - fast), ratio * (by_sum + k2s * divided))
        return curves, np.stack(by_source, axis=-1), np.stack(by_target, axis=-1)


class Cost:
    """STARE's cost with one region as the source (equations 4 and 5, with lambda = 1)."""

    def __init__(
        self, frames: Frames, curves: Array, source: int, weights: Array, anchors: Array
    ) -> None:
        self.source, self.anchors = source, anchors
        self._targets = np.delete(np.arange(len(curves)), source)
        self._model = SourceToTarget(frames, curves[source])
        self._observed, self._root = curves[self._targets], np.sqrt(weights)

    def __call__(self, rates: Array) -> Array:
        """The cost of ``(..., n_regions, 3)`` rates."""
        return self.misfit(rates) + np.abs(net_influx(rates) - self.anchors).sum(axis=-1)

    def misfit(self, rates: Array) -> Array:
        curves = self._model(rates[..., self.source, :], rates[..., self._targets, :])[0]
        return (((curves - self._observed) * self._root) ** 2).sum(axis=(-2, -1))

    def linearise(self, rates: Array) -> tuple[Array, Array]:
        """Weighted residuals ``(n, m)`` and their Jacobian ``(n, m, 3 * n_regions)``."""
        curves, by_source, by_target = self._model(rates[:, self.source], rates[:, self._targets])
        jacobian = np.zeros((*curves.shape, *rates.shape[1:]))
        jacobian[..., self.source, :] = by_source
        for row, region in enumerate(self._targets):
            jacobian[:, row, :, region] = by_target[:, row]
        residuals = ((curves - self._observed) * self._root).reshape(len(rates), -1)
        jacobian *= self._root[:, None, None]
        return residuals, jacobian.reshape(*residuals.shape, -1)


def minimise(cost: Cost, lower: Array, upper: Array) -> Array:
    """The ``(n_regions, 3)`` rates of least cost within the bounds, found deterministically.

    An interior-point Gauss-Newton method: logarithmic barriers stand for the bounds and for the
    corners of the penalty, and shrink to nothing. Fixed starts guard against local minima.
    """
    width = upper - lower
    position = np.random.default_rng(0).uniform(0.1, 0.9, (_STARTS, *lower.shape))
    position[0] = 0.5
    scale = cost(lower + width / 2) / lower.size + 1e-12
    # A strong barrier would pull every start to the same point, so the others join later.
    for level, barrier in enumerate(scale * _LEVELS):
        moving = np.arange(_STARTS if level > 1 else 1)
        for _ in range(_STEPS_PER_LEVEL):
            position[moving], gain = _newton_step(cost, lower, width, position[moving], barrier)
            moving = moving[gain > barrier / 2]
            if not moving.size:
                break
    rates = lower + width * position
    return rates[np.argmin(cost(rates))]


def _newton_step(
    cost: Cost, lower: Array, width: Array, position: Array, barrier: float
) -> tuple[Array, Array]:
    """One step from each start, in coordinates that run from 0 to 1, and the gain of each."""

    def smooth_terms(position: Array) -> Array:
        slack = barrier + np.hypot(barrier, net_influx(lower + width * position) - cost.anchors)
        walls = np.log(position * (1 - position)).sum(axis=-1)
        return (slack - barrier * (np.log(slack) + walls)).sum(axis=-1)

    n, n_regions, _ = position.shape
    rates = lower + width * position
    residuals, jacobian = cost.linearise(rates)
    jacobian *= width.ravel()
    k1, k2, k3 = np.moveaxis(rates, -1, 0)
    ki, total = net_influx(rates), k2 + k3
    ki_slopes = np.stack([ki / k1, -ki / total, k1 * k2 / total**2], axis=-1) * width
    ki_slopes = (np.eye(n_regions)[:, :, None] * ki_slopes[:, None]).reshape(n, n_regions, -1)
    root = np.hypot(barrier, ki - cost.anchors)
    pull, stiffness = (ki - cost.anchors) / (barrier + root), barrier / (root * (barrier + root))
    flat = position.reshape(n, -1)
    gradient = 2 * np.einsum("nm,nmp->np", residuals, jacobian)
    gradient += np.einsum("nr,nrp->np", pull, ki_slopes) + barrier * (1 / (1 - flat) - 1 / flat)
    hessian = 2 * jacobian.mT @ jacobian + ki_slopes.mT @ (stiffness[..., None] * ki_slopes)
    hessian += barrier * (flat**-2 + (1 - flat) ** -2)[..., None] * np.eye(flat.shape[1])
    step = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
    reach = np.maximum(step / (1 - flat), -step / flat).max(axis=1, keepdims=True)
    step = (step / np.maximum(1, reach / 0.9)).reshape(position.shape)

    before = (residuals**2).sum(axis=1) + smooth_terms(position)
    position, gain, pending = position.copy(), np.zeros(n), np.arange(n)
    for length in _STEP_LENGTHS:
        trial = position[pending] + length * step[pending]
        drop = before[pending] - cost.misfit(lower + width * trial) - smooth_terms(trial)
        better = drop > 0
        position[pending[better]], gain[pending[better]] = trial[better], drop[better] / length
        pending = pending[~better]
        if not pending.size:
            break
    return position, gain
