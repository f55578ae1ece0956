"""Plasma-input models and the input function against simulated truth.

python -m benchmarks.validation.blood_simulated

Truth is integrated on a fine grid, by none of the code that is being checked.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy import signal

from bids_petquant.core.models import MODELS
from bids_petquant.kinetics.blood import Recording, build_input, fit_delay
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction

TIME = np.arange(0, 100, 1 / 120)
DURATIONS = np.repeat([10, 20, 60, 120, 300, 600], [6, 6, 4, 4, 5, 5])
MANUAL = np.array([3, 5, 10, 15, 20, 30, 45, 60, 75, 90.0])
BY_HAND = np.concatenate([np.arange(10, 121, 10) / 60, [2.5], MANUAL])

ONE_TISSUE = {"K1": 0.4, "k2": 0.06}
TWO_TISSUES = {"K1": 0.15, "k2": 0.12, "k3": 0.08, "k4": 0.05}
TRAPPED = {"K1": 0.1, "k2": 0.13, "k3": 0.06}
CASES = {
    "1TCM": (ONE_TISSUE, {}),
    "2TCM": (TWO_TISSUES, {}),
    "2TCM3k": (TRAPPED, {}),
    "Logan": (ONE_TISSUE, {"t_star": 15}),
    "MA1": (ONE_TISSUE, {"t_star": 15}),
    "Patlak": (TRAPPED, {"t_star": 20}),
}
NOISE = {
    "activity / counts": lambda frames, tac: tac / frames.weights("counts"),
    "1 / counts": lambda frames, tac: 1 / frames.weights("counts"),
    "activity / duration": lambda frames, tac: tac / frames.duration,
    "activity^2": lambda frames, tac: tac**2,
}
"""Variances, up to a factor. Standard errors assume only the first, and that only locally."""


def scan_frames(half_life=20.4):
    return Frames.from_seconds(np.cumsum(DURATIONS) - DURATIONS, DURATIONS, half_life * 60)


def total_plasma(time):
    """A bolus that arrives at 15 s, peaks 15 s later and clears by three exponentials."""
    t = np.maximum(time - 0.25, 0)
    tail = 21.9 * np.exp(-0.119 * t) + 20.8 * np.exp(-0.0104 * t)
    return 1000 * ((851 * t - 42.7) * np.exp(-4.13 * t) + tail) * (t > 0)


def parent_fraction(time):
    """None of the three fitted shapes."""
    return 0.15 + 0.85 * np.exp(-((np.maximum(time, 0) / 20) ** 1.2))


def whole_blood(time):
    return total_plasma(time) / (1.2 + 0.003 * time)


def true_input(metabolites=True):
    parent = parent_fraction(TIME) if metabolites else 1
    return InputFunction(TIME, total_plasma(TIME) * parent, whole_blood(TIME))


def truth(K1, k2, k3=0.0, k4=0.0):
    if k3 and not k4:
        return {"Ki": K1 * k3 / (k2 + k3), "K1": K1, "k2": k2, "k3": k3}
    second = {"k3": k3, "k4": k4} if k3 else {}
    return {"VT": K1 / k2 * (1 + (k3 and k3 / k4)), "K1": K1, "k2": k2, **second}


def _filtered(numerator, denominator, curve):
    return signal.lfilter(*signal.bilinear(numerator, denominator, 1 / TIME[1]), curve)


@cache
def tissue(K1, k2, k3=0.0, k4=0.0, vb=0.05, delay=0.0):
    """Frame means of a voxel. A trapped tracer has no metabolites."""
    blood = true_input(metabolites=bool(k4 or not k3))
    inside = _filtered([K1, K1 * (k3 + k4)], [1, k2 + k3 + k4, k2 * k4], blood.plasma)
    area = _filtered([1], [1, 0], (1 - vb) * inside + vb * blood.whole_blood)
    frames = scan_frames()
    before, after = (np.interp(edge - delay, TIME, area) for edge in (frames.start, frames.end))
    return (after - before) / frames.duration


def noisy(frames, tac, level, n, rng, noise="activity / counts"):
    """`n` copies with Gaussian noise of `level` times the activity, over the last ten frames."""
    spread = np.sqrt(NOISE[noise](frames, np.maximum(tac, 0.01 * tac.max())))
    spread *= level * tac[-10:].mean() / spread[-10:].mean()
    return tac + spread * rng.standard_normal((n, len(tac)))


def _noisy_fit(label, level, noise, n, options):
    rates, defaults = CASES[label]
    trapped = rates is TRAPPED
    frames = scan_frames(109.8 if trapped else 20.4)
    tacs = noisy(frames, tissue(**rates), level, n, np.random.default_rng(0), noise)
    model = MODELS[label].load()
    fit = model(frames, tacs, true_input(not trapped), errors=True, **defaults | options)
    return fit, truth(**rates) | {"vB": 0.05}


def coverage(label, level, noise="activity / counts", n=2000, **options):
    """For each parameter: the percent of its values within 1.96 standard errors of the truth."""
    fit, true = _noisy_fit(label, level, noise, n, options)
    return {
        name: 100
        * np.mean(
            np.abs(fit[name] - true[name]) <= 1.96 * fit.se[name], where=np.isfinite(fit[name])
        )
        for name in fit
        if name in true
    }


def error(label, level, n=2000, **options):
    """The error of the outcome in percent, for each noisy curve."""
    fit, true = _noisy_fit(label, level, "activity / counts", n, options)
    outcome = MODELS[label].outcome
    return 100 * (fit[outcome] / true[outcome] - 1)


def sampled(protocol, noise, rng):
    """Recordings by hand, or from an autosampler with 5 s dispersion that reads 20% low."""
    time = BY_HAND if protocol == "manual" else MANUAL

    def measured(values):
        return values * (1 + noise * rng.standard_normal(len(values)))

    fraction = np.where(time >= 3, np.minimum(measured(parent_fraction(time)), 1), np.nan)
    manual = Recording(
        "manual", time, measured(total_plasma(time)), measured(whole_blood(time)), fraction
    )
    if protocol == "manual":
        return [manual]
    dispersed = 0.8 * _filtered([1], [5 / 60, 1], whole_blood(TIME))[:1260:2]
    auto = Recording("autosampler", TIME[:1260:2], None, measured(dispersed), dispersion=5 / 60)
    return [auto, manual]


def from_samples(protocol, noise, n=50, delay=-0.2, **options):
    """Errors of 2TCM's VT and K1 (%) and of the delay (s), from samples and a noise-free curve."""
    rng, frames, true = np.random.default_rng(1), scan_frames(), truth(**TWO_TISSUES)
    tac, rows = tissue(**TWO_TISSUES, delay=delay), []
    for _ in range(n):
        built = build_input(sampled(protocol, noise, rng), scan_end=frames.end[-1], **options)
        found, _ = fit_delay(frames, noisy(frames, tac, 0.01, 1, rng)[0], built.function)
        fit = MODELS["2TCM"].load()(frames, tac, built.function, vb=None, delay=found)
        errors = {name: 100 * float(fit[name] / true[name] - 1) for name in ("VT", "K1")}
        rows.append(errors | {"delay": 60 * (found - delay)})
    return pd.DataFrame(rows)


def main():
    settings = [(label, {}) for label in CASES]
    settings += [(label, {"vb": None}) for label in ("1TCM", "2TCM", "2TCM3k")]
    rows = {
        (label + ", vB fitted" * bool(options), noise, level): coverage(
            label, level, noise, **options
        )
        for label, options in settings
        for noise in NOISE
        for level in (0.01, 0.05, 0.2)
    }
    table = pd.DataFrame(rows).T
    outcome = table.VT.fillna(table.Ki).unstack([1, 2])
    print("Coverage of VT or Ki (%)", outcome.round(0).to_string(), sep="\n")
    others = table.xs("activity / counts", level=1).drop(columns=["VT", "Ki"]).dropna(how="all")
    print("\nCoverage of other parameters (%)", others.round(0).to_string(), sep="\n")
    print("\nMean (SD) of the outcome's error (%) at 1, 5 and 20% noise")
    for label, options in [*settings, ("Logan", {"regression": "ols"})]:
        errors = [error(label, level, **options) for level in (0.01, 0.05, 0.2)]
        cells = (f"{np.nanmean(e):+.1f} ({np.nanstd(e):.1f})" for e in errors)
        print(label, options, *cells, f"{np.isnan(errors[-1]).mean():.0%} of the last are NaN")
    print("\nFrom blood samples: mean (SD) of the error")
    for protocol in ("manual", "autosampler"):
        for noise, n in ((0, 5), (0.03, 50)):
            errors = from_samples(protocol, noise, n)
            cells = (f"{name} {e.mean():+.1f} ({e.std():.1f})" for name, e in errors.items())
            print(f"{protocol}, {noise:.0%} noise:", *cells)


if __name__ == "__main__":
    main()
