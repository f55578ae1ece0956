"""The simulation of Shigwedha et al. (2020) and its Figure 3.

Run ``python -m benchmarks.validation.lsc_paper``; it redraws docs/validation/lsc-figure-3.png.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.validation.reference_curves import FRAMES, K2PRIME, K4, noisy, tissue
from bids_petquant.kinetics.models.logan_ref import logan_ref
from bids_petquant.kinetics.models.lsc_logan import lsc_logan
from bids_petquant.kinetics.models.mrtm2 import mrtm2

BINDING = np.linspace(0, 3, 11)
N_CURVES = 1024
METHODS = {
    "LSC": (lsc_logan, {}, "#0072B2"),
    "MRTM2": (mrtm2, {"weights": "uniform"}, "#009E73"),
    "Ordinary Logan": (logan_ref, {}, "#D55E00"),
}
FIGURE = Path(__file__).parents[2] / "docs/validation/lsc-figure-3.png"


def estimates(levels, seed=2020):
    """BPND by each method, ``(11, N_CURVES)``, with each curve's noise drawn from `levels`."""
    rng, reference = np.random.default_rng(seed), tissue()
    curves = np.array([tissue(k3=binding * K4) for binding in BINDING])[:, None]
    unit = np.array([noisy(curve[0], 1, N_CURVES, rng, counts=False) for curve in curves]) - curves
    tacs = curves + unit * rng.uniform(*levels, (len(BINDING), N_CURVES, 1))
    return {
        name: model(FRAMES, tacs, reference, k2prime=K2PRIME, t_star=30, **options)["BPND"]
        for name, (model, options, _) in METHODS.items()
    }


def percent_errors(values):
    """For every BPND but zero, where a percentage has no meaning."""
    return 100 * (values[1:] / BINDING[1:, None] - 1)


def draw(results):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    means, medians = figure.subplots(1, 2, sharey=True)
    for shift, (name, values) in zip((-0.05, 0, 0.05), results.items(), strict=True):
        errors, x = percent_errors(values), BINDING[1:] + shift
        style = {"color": METHODS[name][2], "label": name, "marker": "o", "ms": 3, "lw": 1}
        means.errorbar(x, np.nanmean(errors, axis=1), np.nanstd(errors, axis=1), **style)
        low, middle, high = np.nanpercentile(errors, [25, 50, 75], axis=1)
        medians.errorbar(x, middle, [middle - low, high - middle], **style)
    for axes, title in ((means, "Mean and SD, as in the paper"), (medians, "Median and quartiles")):
        axes.axhline(0, color="grey", lw=0.6)
        axes.set(title=title, xlabel="True $BP_{ND}$")
    means.set_ylabel("Error in $BP_{ND}$ (%)")
    medians.legend(frameon=False)
    FIGURE.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURE, dpi=90)


def main():
    draw(estimates((0, 0.3)))
    print("| Noise | Method | Mean error | SD | Median error | No fit |")
    for label, levels in {"0 to 30%": (0, 0.3), "20%": (0.2, 0.2), "30%": (0.3, 0.3)}.items():
        for name, values in estimates(levels).items():
            errors = percent_errors(values)[-1]
            print(
                f"| {label} | {name} | {np.nanmean(errors):+.0f}% | {np.nanstd(errors):.0f}% "
                f"| {np.nanmedian(errors):+.0f}% | {np.isnan(errors).mean():.1%} |"
            )


if __name__ == "__main__":
    main()
