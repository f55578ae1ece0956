"""Denoised maps against the noise-free map: ``python -m benchmarks.validation.denoising``."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from bids_petquant.imaging.denoise import denoise
from bids_petquant.imaging.masks import brain_mask, mean_image
from bids_petquant.imaging.regions import voxel_curves
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.lsc_logan import lsc_logan
from bids_petquant.kinetics.models.patlak import patlak
from bids_petquant.simulation import Design, simulate

HEAD = Design(
    tracer="carfentanil", shape=(128, 128, 47), voxel_size=(2.1, 2.1, 3.4), noise=0.2, lesions=True
)
"""The LSC paper's grid, with a 10 mm hot and a 10 mm cold spot in the cortex."""

SEEDS = range(101, 106)
REALISTIC = {"heterogeneity": 0.1, "positive_noise": True, "end_slice_noise": 2, "tails": 0.1}
CASES = {
    "Carfentanil, 3% noise": {"noise": 0.03},
    "Carfentanil, 40% noise": {"noise": 0.4},
    "Carfentanil, uneven and skewed": REALISTIC,
    "Carfentanil, plain white noise": {"noise": 0},
    "Carfentanil, uncorrected motion": {"motion": (3, 2)},
    "PiB, 20% noise": {"tracer": "pib"},
    "PiB, 3% noise": {"tracer": "pib", "noise": 0.03},
    "FDG, 10% noise": {"tracer": "fdg", "noise": 0.1},
    "FDG, 2% noise": {"tracer": "fdg", "noise": 0.02},
}


def with_white_noise(scan, seed):
    """Noise unlike the simulator's: 20% of late grey matter, in every voxel and every frame."""
    level = 0.2 * scan.image[..., scan.frames.past(30)][scan.grey].mean()
    noise = np.random.default_rng(seed).standard_normal(scan.image.shape[::-1], np.float32).T
    return scan.image + level * noise


def outcome(scan, image, curves):
    """LSC-Logan's BPND or, for FDG, Patlak's Ki; the reference curve comes from `image`."""
    if scan.design.tracer == "fdg":
        plasma = InputFunction(scan.blood.time, scan.blood.parent, scan.blood.whole_blood)
        return patlak(scan.frames, curves, plasma, t_star=15)["Ki"]
    reference = image[scan.reference].mean(axis=0)
    return lsc_logan(scan.frames, curves, reference, k2prime=scan.k2prime, t_star=30)["BPND"]


def measure(design):
    """Grey-matter RMSE and bias, and the errors of the two spots: plain, then denoised."""
    scan = simulate(design, noise_free=True)
    image = scan.image if design.noise else with_white_noise(scan, design.seed)
    mask = brain_mask(mean_image(image, scan.frames.duration), design.voxel_size)
    mask = ndimage.binary_dilation(mask) | scan.grey
    truth = outcome(scan, scan.noise_free, voxel_curves(scan.noise_free, mask))
    spots = [index for index, name in scan.names.items() if name.endswith("-Spot")]
    parts = [scan.grey[mask], *(scan.labels[mask] == index for index in spots)]
    rows = []
    for curves in (
        voxel_curves(image, mask),
        denoise(image, mask, scan.frames, design.voxel_size)[0],
    ):
        error = outcome(scan, image, curves) - truth
        relative = [np.nanmean(error[part]) / np.nanmean(truth[part]) for part in parts]
        rows.append([np.sqrt(np.nanmean(error[parts[0]] ** 2)), *relative])
    return rows


def print_row(name, changes, seeds):
    results = [measure(replace(HEAD, seed=seed, **changes)) for seed in seeds]
    plain, denoised = np.moveaxis(results, 0, -1)
    ratio = denoised[0] / plain[0]
    spots = [
        f"{denoised[i].mean():+.1%} ({np.abs(denoised[i]).max():.0%}; {np.abs(plain[i]).max():.0%})"
        for i in (2, 3)
    ]
    print(
        f"| {name} | {plain[0].mean():.2g} | {denoised[0].mean():.2g} | {ratio.mean():.2f} "
        f"({ratio.max():.2f}) | {denoised[1].mean():+.1%} | {' | '.join(spots)} |",
        flush=True,
    )


def main():
    print("| Head | Plain RMSE | Denoised | Ratio (worst) | Bias | Hot spot | Cold spot |")
    print_row("Carfentanil, 20% noise", {}, [*SEEDS, *range(301, 311)])
    for name, changes in CASES.items():
        print_row(name, changes, SEEDS)


if __name__ == "__main__":
    main()
