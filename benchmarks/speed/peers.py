"""Run by a peer's own Python: prints microseconds a voxel, as JSON, for the curves in a file."""

import json
import sys
import time

import numpy as np


def each(function, count):
    function()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times) / count * 1e6


def petpal(curves, reference, start, duration):
    from petpal.kinetic_modeling import graphical_analysis as plots
    from petpal.kinetic_modeling import parametric_images as maps

    mid, image = start + duration / 2, np.ascontiguousarray(curves[:, None, None, :], float)
    mask, logan = np.ones(image.shape[:3]), plots.logan_ref_region_analysis
    jobs = {
        "LoganRef": lambda: maps.parametric_refregion_analysis(
            mid, reference, image, 30.0, 0.115, logan
        ),
        "MRTM2": lambda: maps.apply_mrtm2_to_all_voxels(mid, image, reference, 0.115, 30.0, mask),
        "Logan": lambda: maps.apply_linearized_analysis_to_all_voxels(
            mid, reference, image, 30.0, plots.logan_analysis
        ),
        "Patlak": lambda: maps.apply_linearized_analysis_to_all_voxels(
            mid, reference, image, 30.0, plots.patlak_analysis
        ),
    }
    times = {name: each(job, len(curves)) for name, job in jobs.items()}
    return times | {"LSCLogan": times["LoganRef"], "Logan (OLS)": times["Logan"]}


def niftypad(curves, reference, start, duration):
    from niftypad import basis, kt, models

    seconds = np.round(np.array([start, start + duration]) * 60).astype(int)
    fine = kt.interpt1(kt.dt2mft(seconds), reference, seconds)
    bases = basis.make_basis(fine, seconds, beta_lim=[1e-4, 1e-2], n_beta=64, k2p=0.115 / 60)
    some = curves[:2000].astype(float)
    return {"SRTM2": each(lambda: [models.srtmb_k2p_basis(c, bases) for c in some], len(some))}


if __name__ == "__main__":
    peer = {"petpal": petpal, "niftypad": niftypad}[sys.argv[1]]
    print(json.dumps(peer(**np.load(sys.argv[2]))))
