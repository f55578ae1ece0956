"""The one-tissue compartment model."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.compartments import REVERSIBLE, Compartments, fit_compartments, volume
from bids_petquant.kinetics.fit import Array, Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.plasma import VB


def _parameters(k1: Array, k2: Array) -> dict[str, Array]:
    return {"VT": volume(k1, k2), "K1": k1, "k2": k2}


ONE_TISSUE = Compartments(REVERSIBLE, n_rates=1, trapped=False, parameters=_parameters)


def one_tcm(
    frames: Frames,
    tacs: ArrayLike,
    input: InputFunction,
    *,
    weights: Weights = "counts",
    vb: float | None = VB,
    delay: float = 0.0,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Fit one tissue compartment (Innis et al., J Cereb Blood Flow Metab 27:1533, 2007).

    Parameters
    ----------
    tacs : (..., n_frames), in the unit of `input`
    vb : the fraction of blood, or None to fit it
    delay : minutes by which the input reaches the tissue later than it was sampled

    Returns
    -------
    Fit with VT, K1, k2 and, if fitted, vB
    """
    return fit_compartments(ONE_TISSUE, frames, tacs, input, weights, vb, delay, errors, fitted)
