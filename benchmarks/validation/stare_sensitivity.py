"""The sensitivity simulations of Bartlett et al. 2022, and the quality of the minimum.

python -m benchmarks.validation.stare_sensitivity
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import dual_annealing

from benchmarks.validation.stare_cohort import VARIANTS, Scan
from bids_petquant.core.errors import DataError
from bids_petquant.imaging.vessels import stc_curve
from bids_petquant.kinetics.exponentials import decay, fit_decay
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.two_tcm3k import two_tcm3k
from bids_petquant.kinetics.stare import VesselCurve, solve_stare
from bids_petquant.kinetics.stare.anchoring import published_anchoring
from bids_petquant.kinetics.stare.solution import costs, stare_weights
from bids_petquant.kinetics.stare.transfer import minimise
from bids_petquant.simulation import Design

FACTORS = (0.1, 0.6, 0.9, 1.1, 1.5, 2.0, 3.0)
SHAPES = 20


def sensitivity(scan):
    frames, blood = scan.frames, scan.truth.blood
    mean = InputFunction(blood.time, blood.whole_blood).blood_means(frames)
    mask = scan.truth.vessel_fraction > 0.5
    original = VesselCurve(mean, stc_curve(scan.data, scan.affine, mask, [5.0] * 3).spread)
    peak = mean.argmax()
    elapsed = frames.mid[peak:] - frames.mid[peak]
    amplitudes, rates = fit_decay(elapsed, mean[peak:], np.sqrt(frames.duration[peak:]))

    def ki(variant, **changes):
        try:
            curve = replace(original, **changes)
            return solve_stare(frames, scan.regions, curve, variant=variant).rates[:, 3].mean()
        except DataError:
            return np.nan

    def raised(curve, factor):
        """Equation 9: a constant is added to give `factor` times the area."""
        return curve + (factor - 1) * np.average(curve, weights=frames.duration)

    def with_rates(rates):
        return np.append(mean[:peak], decay(elapsed, amplitudes, rates))

    changes = {
        "area, by adding a constant": lambda f: {"mean": raised(mean, f)},
        "area, by scaling": lambda f: {"mean": mean * f},
        "rate of the tail": lambda f: {"mean": with_rates(rates * [f, 1, 1])},
        "spread": lambda f: {"spread": np.maximum(raised(original.spread, f), 0)},
    }
    random = np.random.default_rng(0)
    shapes = [with_rates(rates * 2 ** random.uniform(-1, 1, 3)) for _ in range(SHAPES)]
    shapes = [shape * (frames.duration @ mean) / (frames.duration @ shape) for shape in shapes]
    print(f"Change in Ki, in percent (nan: refused), for factors {FACTORS}")
    for variant in VARIANTS:
        base = ki(variant)
        for name, change in changes.items():
            row = [100 * (ki(variant, **change(factor)) / base - 1) for factor in FACTORS]
            print(f"{variant:10} {name:27}", *(f"{value:+6.1f}" for value in row))
        row = [100 * (ki(variant, mean=shape) / base - 1) for shape in shapes]
        print(
            f"{variant:10} {SHAPES} shapes of the same area: from {np.nanmin(row):+.1f} to "
            f"{np.nanmax(row):+.1f}, {np.isnan(row).sum()} refused"
        )


def minima(scan):
    """The least cost of each rotation beside simulated annealing's, and Ki with the true input."""
    frames, blood, weights = scan.frames, scan.truth.blood, stare_weights(scan.frames)
    scan.solve(("published",))
    curve = stc_curve(scan.data, scan.affine, scan.vessels.mask, scan.truth.design.psf_fwhm)
    anchoring = published_anchoring(frames, scan.regions, curve, weights, 0.05, 0)
    bounds = np.column_stack([anchoring.lower.ravel(), anchoring.upper.ravel()])
    ratios = [
        cost(minimise(cost, anchoring.lower, anchoring.upper))
        / dual_annealing(lambda x, cost=cost: cost(x.reshape(-1, 3)), bounds, seed=0).fun
        for cost in costs(frames, anchoring)
    ]
    print(f"Least cost over dual_annealing's: from {min(ratios):.6f} to {max(ratios):.6f}")
    plasma = InputFunction(blood.time, blood.parent)
    expected = two_tcm3k(frames, scan.regions, plasma, weights=weights)["Ki"]
    for variant in VARIANTS:
        found = solve_stare(frames, scan.regions, plasma.plasma_means(frames), variant=variant)
        worst = 100 * np.abs(found.rates[:, 3] / expected - 1).max()
        print(f"True input as the vessel curve, {variant}: Ki differs by {worst:.2f}% at most")


if __name__ == "__main__":
    simulated = Scan(Design("fdg", seed=1, noise=0.05))
    sensitivity(simulated)
    minima(simulated)
