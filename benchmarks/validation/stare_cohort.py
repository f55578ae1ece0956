"""STARE on simulated FDG scans, against a two-tissue fit with the true plasma input.

    python -m benchmarks.validation.stare_cohort [hard ideal veins seeds maps fwhm motion ...]

With PETQUANT_TEST_DATA set, every other subject has a measured input function.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_petquant.core import anatomy
from bids_petquant.core.errors import DataError
from bids_petquant.imaging.masks import brain_mask, head_mask, mean_image
from bids_petquant.imaging.motion import apply_motion, estimate_motion
from bids_petquant.imaging.regions import region_curves, to_map, voxel_curves
from bids_petquant.imaging.vessels import find_vessels, stc_curve, tube_curve
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.stare import stare
from bids_petquant.kinetics.models.two_tcm3k import two_tcm3k
from bids_petquant.kinetics.stare import solve_stare
from bids_petquant.kinetics.stare.solution import stare_weights
from bids_petquant.simulation import fdg_cohort, simulate

UNSEEN = 100
"""The seed of a cohort that had no part in the method's development."""
PLASMA_TO_BLOOD = 1.1
"""What a user would assume. Each subject's true ratio is between 1.05 and 1.15."""
BLOOD_FLOW = 0.5
"""What a user would give to correct for the tracer that veins lose."""
VARIANTS = ("robust", "published")


def measured_inputs():
    """Plasma curves of OpenNeuro ds004513 and of KMAP's demonstration, in minutes and Bq/mL."""
    if "PETQUANT_TEST_DATA" not in os.environ:
        return []
    root = Path(os.environ["PETQUANT_TEST_DATA"])
    kmap = np.loadtxt(root / "fdg-curve" / "demo_2tcm_realdata.tsv", skiprows=1)
    inputs = [(kmap[:, :2].mean(axis=1) / 60, kmap[:, 2])]
    for path in sorted(root.glob("sidecars/ds004513/*/*/pet/*blood.tsv")):
        seconds, plasma = np.loadtxt(path, skiprows=1).T
        inputs.append((seconds / 60, np.maximum(plasma, 0)))
    return inputs


def cohort(size, extraction=True, **options):
    designs = fdg_cohort(size, UNSEEN, plasmas=measured_inputs(), **options)
    return [replace(design, venous_extraction=extraction) for design in designs]


class Scan:
    """A simulated scan, its six regional curves, and their Ki with the true input."""

    def __init__(self, design, correct_motion=False):
        self.truth = truth = simulate(design)
        self.data, self.affine, self.frames = truth.image, truth.affine, truth.frames
        if correct_motion:
            motion = estimate_motion(self.data, self.affine, self.frames)
            apply_motion(self.data, self.affine, motion, self.data)
        mean = mean_image(self.data, self.frames.duration)
        self.head = head_mask(mean, design.voxel_size)
        self.brain = brain_mask(mean, design.voxel_size)
        indices, names = np.array(list(truth.names)), list(truth.names.values())
        masks = (
            np.isin(truth.labels, indices[anatomy.members(name, names)])
            for name in anatomy.STARE_REGIONS
        )
        self.regions = np.array([region_curves(self.data, m, [1])[0][0] for m in masks if m.any()])
        blood = InputFunction(truth.blood.time, truth.blood.parent, truth.blood.whole_blood)
        weights = stare_weights(self.frames)
        self.ki = two_tcm3k(self.frames, self.regions, blood, weights=weights)["Ki"]

    def solve(self, variants=VARIANTS, fwhm=None, seed=0, blood_flow=BLOOD_FLOW):
        """Each variant's solution, or None where it refuses."""
        fwhm = self.truth.design.psf_fwhm if fwhm is None else fwhm
        scan, solutions = (self.data, self.affine, self.frames, fwhm), dict.fromkeys(variants)
        self.vessels = None
        for variant in variants:
            try:
                if self.vessels is None:
                    self.vessels = find_vessels(*scan, self.head, self.brain, seed=seed)
                if variant == "robust":
                    curve = tube_curve(*scan, self.vessels, blood_flow=blood_flow)
                else:
                    curve = stc_curve(self.data, self.affine, self.vessels.mask, fwhm)
                options = {"variant": variant, "seed": seed, "plasma_to_blood": PLASMA_TO_BLOOD}
                solutions[variant] = solve_stare(self.frames, self.regions, curve, **options)
            except DataError as error:
                print(f"  {variant} refused seed {self.truth.design.seed}: {error}", flush=True)
        return solutions

    def compare(self, solution):
        """Rows of STARE's Ki, the true Ki and STARE's standard error; None if it refused."""
        if solution is None:
            return None
        fit = stare(self.frames, self.regions, solution, errors=True)
        return np.array([fit["Ki"], self.ki, fit.se["Ki"]])


def summarise(title, results):
    """The paper's statistics, over all regions of all scans."""
    kept = [result for result in results if result is not None]
    ki, true, error = np.concatenate(kept, axis=1)
    difference = 100 * (ki / true - 1)
    covered = np.mean([abs(r[0].mean() - r[1].mean()) < 1.96 * r[2].mean() for r in kept])
    print(
        f"{title:42} {len(kept)}/{len(results)} scans  {difference.mean():+5.1f} ± "
        f"{difference.std(ddof=1):4.1f}%  worst {difference[np.abs(difference).argmax()]:+.0f}%  "
        f"r {np.corrcoef(ki, true)[0, 1]:.3f}  slope {np.polyfit(true, ki, 1)[0]:.2f}  "
        f"error {100 * np.median(error / ki):.1f}%  covered {covered:.0%}",
        flush=True,
    )


def accuracy(title, designs, variants=VARIANTS, correct_motion=False, blood_flow=BLOOD_FLOW):
    results, shares = [], []
    for design in designs:
        scan = Scan(design, correct_motion)
        solutions = scan.solve(variants, blood_flow=blood_flow)
        results.append({variant: scan.compare(solutions[variant]) for variant in variants})
        if any(solutions.values()):
            shares.append(scan.truth.vessel_fraction[scan.vessels.mask].mean())
    for variant in variants:
        summarise(f"{title}, {variant}", [result[variant] for result in results])
    print(f"  blood in the cluster: least {min(shares):.0%}, median {np.median(shares):.0%}")


def hard():
    accuracy("Hard cohort", cohort(36, extraction=False), blood_flow=None)


def ideal():
    designs = cohort(30, extraction=False, ideal_blur=True)
    accuracy("Gaussian blur, right FWHM", designs, blood_flow=None)


def veins():
    accuracy("Veins lose tracer", cohort(36), ("robust",), blood_flow=None)
    accuracy("Veins lose tracer, flow given", cohort(36))


def seeds():
    variation = {variant: [] for variant in VARIANTS}
    for design in cohort(3):
        scan = Scan(design)
        runs = [scan.solve(seed=seed) for seed in range(4)]
        for variant, found in variation.items():
            ki = np.array([run[variant].rates[:, 3] for run in runs if run[variant]])
            found.append(100 * np.mean(ki.std(axis=0, ddof=1) / ki.mean(axis=0)))
    for variant, found in variation.items():
        print(
            f"Variation over seeds, {variant}: mean {np.mean(found):.2f}%, most {max(found):.2f}%"
        )


def maps():
    differences, unfitted = [], []
    for design in cohort(5):
        scan = Scan(design)
        solution, labels = scan.solve(("robust",))["robust"], scan.truth.labels
        voxels = stare(scan.frames, voxel_curves(scan.data, labels > 0), solution)
        image = to_map(voxels["Ki"], labels > 0)
        indices, counts = np.unique(labels[labels > 0], return_counts=True)
        in_brain = [anatomy.tissue(scan.truth.names[index]) != "other" for index in indices]
        indices = indices[(counts * np.prod(design.voxel_size) > 1000) & in_brain]
        curves = region_curves(scan.data, labels, indices)[0]
        means = np.array([np.nanmean(image[labels == index]) for index in indices])
        differences.append(100 * (means / stare(scan.frames, curves, solution)["Ki"] - 1))
        unfitted.append(np.isnan(voxels["Ki"]).mean())
    every = np.concatenate(differences)
    print(
        f"Map means less regional fits, {len(every)} brain regions over 1 mL: at most "
        f"{np.abs(every).max():.2f}%; voxels with no fit {max(unfitted):.2%} at most"
    )


def fwhm():
    factors, results = (0.8, 0.9, 1.0, 1.1, 1.2), []
    for design in cohort(5, ideal_blur=True):
        scan = Scan(design)
        runs = [scan.solve(fwhm=np.multiply(design.psf_fwhm, factor)) for factor in factors]
        results.append([{v: scan.compare(run[v]) for v in VARIANTS} for run in runs])
    for variant in VARIANTS:
        for column, factor in enumerate(factors):
            summarise(f"FWHM x {factor}, {variant}", [row[column][variant] for row in results])


def motion():
    designs = cohort(5, ideal_blur=True)
    for size, corrected in (((2, 1), False), ((6, 4), False), ((2, 1), True), ((6, 4), True)):
        title = f"{size[0]} mm and {size[1]} degrees, {'corrected' if corrected else 'left'}"
        accuracy(title, [replace(d, motion=size) for d in designs], correct_motion=corrected)


STUDIES = {study.__name__: study for study in (hard, ideal, veins, seeds, maps, fwhm, motion)}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        STUDIES[name]()
