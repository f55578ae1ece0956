"""Curves with known binding, and the LSC paper's estimator written out as it is printed.

The tests use these too. The curves come from a general solver of linear systems, and so share no
code with the models.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import expm

from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.k2prime import estimate_k2prime
from bids_petquant.kinetics.models.lsc_logan import lsc_logan
from bids_petquant.kinetics.t_star import choose_t_star

_SECONDS = np.repeat([10, 20, 60, 180, 300], [6, 6, 7, 5, 9])
FRAMES = Frames.from_seconds(np.cumsum(_SECONDS) - _SECONDS, _SECONDS, half_life=1221.8)
"""33 frames of carbon-11 over 70 minutes."""

K1, K4, VND = 0.1835, 0.115, 1.59
"""Carfentanil's kinetics in Shigwedha et al. (2020)."""
K2PRIME = K1 / VND

PLASMA = {-6.0: -100.0, -2.0: 85.0, -0.15: 11.0, -0.02: 4.0}
"""Rate per minute to amplitude: a bolus that peaks at half a minute and then clears."""


def tissue(k1=K1, k2=K2PRIME, k3=0.0, k4=K4, frames=FRAMES):
    """Exact frame means of two tissue compartments fed by `PLASMA`."""
    n = len(PLASMA)
    system = np.diag([*PLASMA, -k2 - k3, -k4, 0.0])
    system[n, :n], system[n, n + 1], system[n + 1, n] = k1, k4, k3
    system[n + 2, n : n + 2] = 1
    state = np.array([*PLASMA.values(), 0, 0, 0])
    start, end = (expm(system * t[:, None, None]) @ state for t in (frames.start, frames.end))
    return (end - start)[:, -1] / frames.duration


def noisy(curve, level, count, rng, *, counts=True, frames=FRAMES):
    """`count` copies whose noise past 30 minutes is `level` times their mean there.

    The variance is proportional to the curve, and with `counts` also follows duration and decay.
    """
    sd = np.sqrt(curve / (frames.weights("counts") if counts else 1))
    late = frames.past(30)
    sd *= level * curve[late].mean() / np.sqrt(np.mean(sd[late] ** 2))
    return curve + sd * rng.standard_normal((count, len(frames)))


def transcribed_lsc(x, y, iterations=100):
    """Equations 3 to 6 of the paper on one plot: the slope, or NaN if it does not converge."""
    wx, wy = 1 / x**2, 1 / y**2
    r = np.corrcoef(x, y)[0, 1] ** 2
    slope = np.polyfit(x, y, 1)[0]
    for _ in range(iterations):
        w = wx * wy / (slope**2 * wy + wx - 2 * slope * r * np.sqrt(wx * wy))
        u, v = x - w @ x / w.sum(), y - w @ y / w.sum()
        b = w * (u / wy + slope * v / wx - (slope * u + v) * r / np.sqrt(wx * wy))
        last, slope = slope, (w * b) @ v / ((w * b) @ u)
        if abs((last - slope) / slope) < 1e-10:
            return slope
    return np.nan


def read_dasb(data, session):
    """Frames, regional curves by name, and the authors' fits by model, from OpenNeuro ds001420."""
    folder = Path(data) / f"dasb/derivatives/PETPrep1/sub-01/ses-{session}/pet"
    stem = f"sub-01_ses-{session}_pvc-nopvc_desc-mc"
    curves = pd.read_csv(folder / f"{stem}_tacs.tsv", sep="\t")
    start, end = curves.pop("frame_start"), curves.pop("frame_end")
    fits = {
        model: pd.read_csv(folder / f"{stem}_km-{model}.tsv", sep="\t", index_col=0)
        for model in ("mrtm2", "srtm", "srtm2")
    }
    return Frames.from_seconds(start, end - start, FRAMES.half_life * 60), curves, fits


def dasb_differences(model, frames, curves, theirs, **options):
    """Our 1 + BPND over the authors', less one, in the regions where theirs exceeds 0.3."""
    binding = theirs["BPnd"][theirs["BPnd"] > 0.3]
    fit = model(frames, curves[binding.index].T, curves["reference"], **options)
    return fit["DVR"] / (1 + binding.to_numpy()) - 1


def default_choices(frames, tacs, reference):
    """The k2' and t* that LSC-Logan gets when neither is given."""
    k2prime = estimate_k2prime(frames, tacs, reference).value

    def fit(pooled, t_star, **keywords):
        return lsc_logan(frames, pooled, reference, k2prime=k2prime, t_star=t_star, **keywords)

    return {"k2prime": k2prime, "t_star": choose_t_star(frames, tacs, fit, "BPND").value}
