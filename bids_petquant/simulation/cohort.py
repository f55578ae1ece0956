"""A hard and varied cohort of FDG scans, for testing methods that need no blood."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.simulation.design import Design
from bids_petquant.simulation.tracers import TRACERS, schedule

_SCHEDULES = (
    TRACERS["fdg"].durations,
    schedule((12, 10), (4, 30), (6, 60), (10, 300)),
    schedule((6, 20), (4, 45), (5, 120), (9, 300)),
    schedule((1, 36), (7, 12), (8, 30), (8, 60), (2, 180), (5, 300)),
    schedule((6, 30), (2, 60), (5, 120), (3, 300), (3, 600)),
)
_AXIAL_FIELDS = (153.0, 153.0, 190.0, 210.0)  # mm; the shortest sees little of the neck
_TRANSAXIAL_FIELD = (208.0, 240.0)


def fdg_cohort(
    size: int,
    seed: int = 0,
    *,
    ideal_blur: bool = False,
    plasmas: Sequence[tuple[ArrayLike, ArrayLike]] = (),
) -> list[Design]:
    """Designs that differ in anatomy, vessels, physiology and scanner. No head moves.

    Parameters
    ----------
    size, seed
        A larger cohort starts with the smaller one; different seeds share no subject.
    ideal_blur
        Give the same subjects a uniform Gaussian blur whose FWHM is stated correctly.
    plasmas
        Measured inputs (minutes, Bq/mL), which every other subject takes in turn.
    """
    designs = [_subject(np.random.default_rng([seed, number])) for number in range(size)]
    if plasmas:
        for turn, number in enumerate(range(1, size, 2)):
            designs[number] = replace(designs[number], plasma=plasmas[turn % len(plasmas)])
    if ideal_blur:
        return [replace(d, tails=0, ringing=0, blur_growth=0, stated_fwhm=None) for d in designs]
    return designs


def _subject(random: np.random.Generator) -> Design:
    between = random.uniform
    width = between(2.5, 7)
    fwhm = np.array([width, width, np.clip(width * between(0.9, 1.2), 2.5, 7)])
    across = float(np.clip(width * between(0.35, 0.5), 1.5, 2.8))
    voxel = np.array([across, across, across * between(1, 1.25)]).round(2)
    field = np.array([*_TRANSAXIAL_FIELD, random.choice(_AXIAL_FIELDS)])
    shape = np.ceil(field / voxel).astype(int)
    blur, patient = random.integers(4), random.random() < 0.3
    return Design(
        "fdg",
        seed=int(random.integers(2**31)),
        shape=tuple(shape.tolist()),
        voxel_size=tuple(voxel.tolist()),
        centre=(0, -18, between(80, 92) - field[2] / 2),
        durations=_SCHEDULES[random.integers(len(_SCHEDULES))],
        fwhm=tuple(fwhm.tolist()),
        stated_fwhm=tuple((fwhm * between(0.9, 1.1)).tolist()),
        tails=between(0.05, 0.2) if blur == 1 else 0,
        ringing=between(0.15, 0.5) if blur == 2 else 0,
        blur_growth=between(0.1, 0.3) if blur == 3 else between(0, 0.1),
        noise=between(0.03, 0.15),
        end_slice_noise=between(1.5, 4),
        positive_noise=bool(random.random() < 0.5),
        uptake=between(0.5, 0.75) if patient else between(0.9, 1.15),
        blood_volume=between(0.035, 0.06),
        heterogeneity=between(0.03, 0.1),
        scalp_uptake=between(0.6, 1.8),
        plasma_to_blood=between(1.05, 1.15),
        venous_delay=between(3, 8),
        venous_dispersion=between(3, 9),
        warp=between(2, 3.5),
        head_size=between(0.88, 1.02),  # the template is larger than most heads
        atrophy=between(0.3, 0.8) if patient else 0,
        pose=(between(0, 8), between(0, 10)),
    )
