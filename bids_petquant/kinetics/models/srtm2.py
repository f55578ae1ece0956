"""The simplified reference tissue model with a fixed k2'."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.basis import Bases, basis_solver, convolved_reference
from bids_petquant.kinetics.curves import fit_curves, fitted_frames
from bids_petquant.kinetics.fit import Array, Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.reference import binding, checked_k2prime, reference_curve


def srtm2(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    k2prime: float,
    weights: Weights = "counts",
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Fit ``C = R1 [C_ref + (k2' - k2a) C_ref ⊗ exp(-k2a t)]``, where ``k2a = R1 k2' / DVR``.

    Wu and Carson, J Cereb Blood Flow Metab 22:1440 (2002).

    Parameters
    ----------
    tacs : (..., n_frames)
    reference : (n_frames,)
        In the unit of `tacs`.
    k2prime
        The reference region's efflux rate, per minute.

    Returns
    -------
    ``BPND``, ``DVR``, ``R1``, and ``k2`` per minute.
    """
    reference, k2prime = reference_curve(frames, reference), checked_k2prime(k2prime)
    w, info = fitted_frames(frames, None, weights, at_least=3)
    info["K2Prime"] = k2prime
    rates, curves, slopes = convolved_reference(frames, reference)
    excess = k2prime - rates[:, None]
    bases = Bases(rates, reference + excess * curves, excess * slopes - curves)

    def parameters(coefficients: Array) -> dict[str, Array]:
        r1, k2a = coefficients
        return {**binding(r1 * k2prime / k2a), "R1": r1, "k2": r1 * k2prime}

    solve = basis_solver(
        frames, reference, w, bases, lambda c: parameters(c)["DVR"], with_reference=False
    )
    return fit_curves(
        frames,
        tacs,
        solve,
        parameters,
        weights=w,
        info=info,
        guide=reference,
        errors=errors,
        fitted=fitted,
    )
