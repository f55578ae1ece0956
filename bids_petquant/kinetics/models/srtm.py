"""The simplified reference tissue model."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.basis import basis_solver, convolved_reference
from bids_petquant.kinetics.curves import fit_curves, fitted_frames
from bids_petquant.kinetics.fit import Array, Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.reference import binding, reference_curve, without_unknown_rates


def srtm(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    weights: Weights = "counts",
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Fit ``C = R1 C_ref + (k2 - R1 k2a) C_ref ⊗ exp(-k2a t)``, where ``k2a = k2 / DVR``.

    Lammertsma and Hume, NeuroImage 4:153 (1996).

    Parameters
    ----------
    tacs : (..., n_frames)
    reference : (n_frames,)
        In the unit of `tacs`.

    Returns
    -------
    ``BPND``, ``DVR``, ``R1``, and ``k2`` and ``k2prime`` per minute. The rates are NaN for a curve
    too like the reference to tell them.
    """
    reference = reference_curve(frames, reference)
    w, info = fitted_frames(frames, None, weights, at_least=4)
    bases = convolved_reference(frames, reference)
    solve = basis_solver(
        frames, reference, w, bases, lambda c: _parameters(c)["DVR"], with_reference=True
    )
    fit = fit_curves(
        frames,
        tacs,
        solve,
        _parameters,
        weights=w,
        info=info,
        guide=reference,
        errors=errors,
        fitted=fitted,
    )
    return without_unknown_rates(fit)


def _parameters(coefficients: Array) -> dict[str, Array]:
    amplitude, k2a, r1 = coefficients
    k2 = amplitude + r1 * k2a
    return {**binding(k2 / k2a), "R1": r1, "k2": k2, "k2prime": k2 / r1}
