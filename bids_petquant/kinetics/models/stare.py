"""Ki without blood, by source-to-target automatic rotating estimation."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit, Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.models.two_tcm3k import two_tcm3k
from bids_petquant.kinetics.stare import Solution, VesselCurve, solve_stare
from bids_petquant.kinetics.stare.solution import stare_weights

_PARAMETERS = ("K1", "k2", "k3", "Ki")


def stare(
    frames: Frames,
    tacs: ArrayLike,
    input: Solution | VesselCurve | ArrayLike,
    *,
    regions: ArrayLike | None = None,
    vb: float = 0.05,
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
    weights = stare_weights(frames)
    fit = two_tcm3k(
        frames, tacs, solution.input, weights=weights, vb=solution.vb, errors=errors, fitted=fitted
    )
    parameters = {name: np.array(fit[name]) for name in ("Ki", "K1", "k2", "k3")}
    status = np.array(fit.status)
    for curve, rates in zip(solution.regions, solution.rates, strict=True):
        same = np.array(np.isclose(tacs[..., -1], curve[-1], rtol=1e-6, atol=0))
        same[same] = np.isclose(tacs[same], curve, rtol=1e-6, atol=0).all(axis=-1)
        status[same] = Status.OK
        for name, value in zip(_PARAMETERS, rates, strict=True):
            parameters[name][same] = value
    se = {name: fit.se[name] for name in parameters if name in fit.se}
    for name in {"Ki", "K1"} & se.keys():
        se[name] = np.hypot(se[name], solution.relative_error * parameters[name])
    return replace(fit, parameters=parameters, status=status, se=se, info=solution.info)
