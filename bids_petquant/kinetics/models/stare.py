"""Ki without blood, by source-to-target automatic rotating estimation."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics import curves
from bids_petquant.kinetics.curves import fit_curves, fitted_frames, influence
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.plasma import VB, fixed_blood
from bids_petquant.kinetics.stare import Solution, VesselCurve, solve_stare
from bids_petquant.kinetics.stare.solution import stare_weights

_PARAMETERS = ("K1", "k2", "k3", "Ki")
_SLOW, _FAST = 0.68, 1.1
"""Of the rotating regions' k2 + k3. They are grey matter, and white matter is slower."""


def stare(
    frames: Frames,
    tacs: ArrayLike,
    input: Solution | VesselCurve | ArrayLike,
    *,
    regions: ArrayLike | None = None,
    vb: float = VB,
    variant: str = "robust",
    seed: int = 0,
    plasma_to_blood: float = 1.0,
    blood_sample: tuple[float, float] | None = None,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Ki, K1, k2 and k3 by STARE (Bartlett et al., NeuroImage 249:118901, 2022).

    A few regions rotate as source and targets. Every other curve gets an irreversible two-tissue
    fit with the input that they imply. Errors of Ki and K1 include the vessel curve's.

    Parameters
    ----------
    tacs : (..., n_frames)
    input : (n_frames,), VesselCurve or Solution
        Whole blood in the vessels; or a result of `solve_stare`, whose options then hold.
    regions : (n_regions, n_frames), optional
        The 2 to 12 curves that rotate; by default `tacs`.
    vb, variant, seed, plasma_to_blood, blood_sample : see `solve_stare`
    """
    tacs = np.asarray(tacs)
    solution = input
    if not isinstance(solution, Solution):
        solution = solve_stare(
            frames,
            tacs if regions is None else regions,
            solution,
            vb=vb,
            variant=variant,
            seed=seed,
            plasma_to_blood=plasma_to_blood,
            blood_sample=blood_sample,
        )
    fit = _fit_with_input(frames, tacs, solution, errors, fitted)
    parameters = {name: np.array(values) for name, values in fit.items()}
    status = np.array(fit.status)
    for curve, rates in zip(solution.regions, solution.rates, strict=True):
        same = np.array(np.isclose(tacs[..., -1], curve[-1], rtol=1e-6, atol=0))
        same[same] = np.isclose(tacs[same], curve, rtol=1e-6, atol=0).all(axis=-1)
        status[same] = Status.OK
        for name, value in zip(_PARAMETERS, rates, strict=True):
            parameters[name][same] = value
    se = dict(fit.se)
    for name in se.keys() & {"Ki", "K1"}:
        se[name] = np.hypot(se[name], solution.relative_error * parameters[name])
    return replace(fit, parameters=parameters, status=status, se=se)


def _fit_with_input(
    frames: Frames, tacs: Array, solution: Solution, errors: bool, fitted: bool
) -> Fit:
    """The irreversible two-tissue model, made linear around the rotating regions' k2 + k3.

    A free rate would put the Ki of noisy voxels about 10% low. Two exponentials on either side of
    the usual rate span the others, and the mean of voxels' Ki is then the Ki of their mean curve.
    """
    usual = float(np.exp(np.log(solution.rates[:, 1:3].sum(axis=1)).mean()))
    rates = usual * np.array([0, _SLOW, _FAST])
    design = solution.input.framed(frames).convolve(rates)[0]
    weights, info = fitted_frames(frames, None, stare_weights(frames), at_least=len(rates) + 2)
    estimator = influence(list(design[..., None]), weights[:, None])

    def solve(block: Array) -> curves.Solution:
        amplitudes = estimator[..., 0] @ block
        return curves.Solution(
            amplitudes, Status.OK, lambda _: estimator, lambda: design.T @ amplitudes
        )

    def name(amplitudes: Array) -> dict[str, Array]:
        ki, slow, fast = amplitudes
        k1, position = ki + slow + fast, fast / (fast + slow)
        # Far outside the two rates, only the linear parameters keep their meaning.
        position = np.where(np.abs(position.real - 0.5) < 3, position, np.nan)
        rate = rates[1] * (_FAST / _SLOW) ** position
        return {"Ki": ki, "K1": k1, "k2": rate * (slow + fast) / k1, "k3": rate * ki / k1}

    return fit_curves(
        frames,
        tacs,
        solve,
        name,
        weights=weights,
        info=info | solution.info,
        blood=fixed_blood(frames, solution.input, solution.vb),
        errors=errors,
        fitted=fitted,
    )
