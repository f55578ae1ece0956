"""Reference-tissue models on real curves and simulated heads.

Run ``python -m benchmarks.validation.reference_tissue``; the real curves need PETQUANT_TEST_DATA.
"""

import os
from dataclasses import replace

import numpy as np

from benchmarks.validation.denoising import HEAD, SEEDS
from benchmarks.validation.reference_curves import dasb_differences, default_choices, read_dasb
from bids_petquant.core.models import MODELS
from bids_petquant.imaging.gtm import gtm_curves
from bids_petquant.imaging.regions import region_curves, voxel_curves
from bids_petquant.kinetics.k2prime import estimate_k2prime, voxelwise_k2prime
from bids_petquant.simulation import Design, simulate

VOXEL_MODELS = [model for model in MODELS.values() if model.input in ("reference", "dose")]


def real_curves(data):
    print("| Session | Model | Median | 95th percentile | Largest |")
    for session in ("rescan", "baseline"):
        frames, curves, fits = read_dasb(data, session)
        rates = {name: fits[name]["k2'"].iloc[0] for name in ("mrtm2", "srtm2")}
        chosen = default_choices(frames, curves.T, curves["reference"])
        for label, theirs, options in [
            ("MRTM2", "mrtm2", {"k2prime": rates["mrtm2"], "weights": "uniform"}),
            ("SRTM2", "srtm2", {"k2prime": rates["srtm2"]}),
            ("SRTM2", "srtm2", {"k2prime": rates["srtm2"], "weights": "uniform"}),
            ("SRTM", "srtm", {"weights": "uniform"}),
            ("LSCLogan", "mrtm2", chosen),
        ]:
            errors = dasb_differences(MODELS[label].load(), frames, curves, fits[theirs], **options)
            sizes = " | ".join(f"{x:.1%}" for x in np.nanpercentile(np.abs(errors), [50, 95, 100]))
            print(f"| {session} | {label} {options} | {sizes} | no fit: {np.isnan(errors).sum()}")
        print(f"k2' {chosen['k2prime']:.4f} against the authors' {rates['mrtm2']:.4f}")


def grey_matter_fits(scan):
    """For each model: bias, RMSE over the mean, coverage, and the share of voxels with no fit."""
    settings = {"k2prime": scan.k2prime, "t_star": 30, "window": (50, 70)}
    rows = []
    for model in VOXEL_MODELS:
        options = {name: settings[name] for name in model.options if name in settings}
        clean, noisy = (
            model.load()(
                scan.frames,
                voxel_curves(image, scan.grey),
                image[scan.reference].mean(axis=0) if model.input == "reference" else 5000.0,
                errors=True,
                **options,
            )
            for image in (scan.noise_free, scan.image)
        )
        truth = clean[model.outcome]
        error = noisy[model.outcome] - truth
        known = np.isfinite(error)
        covered = np.abs(error[known]) <= 1.96 * noisy.se[model.outcome][known]
        missing = np.isnan(noisy[model.outcome]).mean()
        rows.append([error[known].mean() / truth[known].mean(), covered.mean(), missing])
    return rows


def simulated_heads():
    cases = {
        "carfentanil 20%": {},
        "carfentanil 5%": {"noise": 0.05},
        "PiB 20% skewed": {"tracer": "pib", "positive_noise": True, "heterogeneity": 0.1},
    }
    for name, changes in cases.items():
        scans = (simulate(replace(HEAD, seed=s, **changes), noise_free=True) for s in SEEDS[:3])
        print(f"{name}\n| Model | Bias | Coverage | No fit |")
        means = np.mean([grey_matter_fits(scan) for scan in scans], axis=0)
        for model, (bias, coverage, missing) in zip(VOXEL_MODELS, means, strict=True):
            print(f"| {model.label} | {bias:+.1%} | {coverage:.1%} | {missing:.2%} |", flush=True)


def k2prime_recipes():
    print("| Head | True k2' | Pooled MRTM1 | Voxels, t* = 0 | t* = 30 | Change in BPND |")
    for tracer in ("carfentanil", "raclopride", "dasb", "pib"):
        scan = simulate(replace(HEAD, tracer=tracer, seed=SEEDS[0], lesions=False))
        frames, voxels = scan.frames, voxel_curves(scan.image, scan.reference)
        reference, slices = voxels.mean(axis=0), np.nonzero(scan.reference)[2]
        tacs, counts = region_curves(scan.image, scan.labels, list(scan.names))
        volumes = counts * np.prod(HEAD.voxel_size) / 1000
        pooled = estimate_k2prime(frames, tacs, reference, volumes=volumes).value
        paper = [voxelwise_k2prime(frames, voxels, reference, slices, t_star=t) for t in (0, 30)]
        ours, true = (
            MODELS["LSCLogan"].load()(frames, tacs, reference, k2prime=rate, t_star=30)["BPND"]
            for rate in (pooled, scan.k2prime)
        )
        change = np.median(ours[true > 0.3] / true[true > 0.3]) - 1
        rates = (scan.k2prime, pooled, *(choice.value for choice in paper))
        print(f"| {tracer} | {' | '.join(f'{rate:.3f}' for rate in rates)} | {change:+.1%} |")


def partial_volume():
    print("| Case | Uncorrected median | Median | Within 3% | Largest |")
    cases = {
        "FDG, no noise": (Design(tracer="fdg", noise=0), ()),
        "FDG, 10% noise": (Design(tracer="fdg"), ()),
        "Carfentanil, no noise": (Design(noise=0), ()),
        "Carfentanil, FWHM 4 x 4 x 6 mm": (Design(noise=0, fwhm=(4, 4, 6)), ()),
        "Carfentanil, 3.4 mm slices": (replace(HEAD, noise=0, lesions=False), ()),
        "FDG, white matter unlabelled": (Design(tracer="fdg", noise=0), ("White",)),
        "FDG, cortex and white matter unlabelled": (
            Design(tracer="fdg", noise=0),
            ("White", "ctx"),
        ),
    }
    for name, (design, dropped) in cases.items():
        errors = []
        for seed in SEEDS[2:]:
            scan = simulate(replace(design, seed=seed))
            indices = np.array(list(scan.names))
            kept = np.array([not any(w in n for w in dropped) for n in scan.names.values()])
            labels = scan.labels * np.isin(scan.labels, indices[kept])
            late = scan.frames.duration * scan.frames.past(10)
            tissue = kept & (scan.parameters["K1"] > 0)
            corrected = gtm_curves(scan.image, labels, indices, design.voxel_size, design.fwhm)[0]
            plain = region_curves(scan.image, labels, indices)[0]
            truth = scan.curves[tissue] @ late
            errors.append([np.abs(c[tissue] @ late / truth - 1) for c in (plain, corrected)])
        before, after = np.concatenate(errors, axis=1)
        print(
            f"| {name} | {np.median(before):.1%} | {np.median(after):.1%} "
            f"| {(after <= 0.03).mean():.0%} | {after.max():.1%} |",
            flush=True,
        )


def main():
    if data := os.environ.get("PETQUANT_TEST_DATA"):
        real_curves(data)
    simulated_heads()
    k2prime_recipes()
    partial_volume()


if __name__ == "__main__":
    main()
