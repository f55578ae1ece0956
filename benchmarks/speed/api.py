"""The models and the stages, called from Python."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed import scans, timing
from benchmarks.speed.timing import best, row, table
from bids_petquant import InputFunction, set_thread_count, two_tcm
from bids_petquant.core.anatomy import STARE_REGIONS, members
from bids_petquant.core.models import MODELS
from bids_petquant.imaging.denoise import denoise
from bids_petquant.imaging.gtm import gtm_curves
from bids_petquant.imaging.masks import brain_mask, head_mask, mean_image
from bids_petquant.imaging.motion import estimate_motion
from bids_petquant.imaging.regions import region_curves, voxel_curves
from bids_petquant.imaging.vessels import find_vessels, stc_curve, tube_curve
from bids_petquant.kinetics.stare import solve_stare

_OPTIONS = {"k2prime": 0.115, "t_star": 30.0}
_PEERS_VOXELS = 100_000
_TRAPPED = ("STARE", "Patlak", "PatlakRef", "2TCM3k")


def _rotating(image, scan):
    indices, names = np.array(list(scan.names)), list(scan.names.values())
    masks = (np.isin(scan.labels, indices[members(name, names)]) for name in STARE_REGIONS)
    return np.array([region_curves(image, mask, [1])[0][0] for mask in masks])


def _calls(study, tracer):
    """Each model's call on the brain's voxels, with those voxels and the reference curve."""
    scan, image = study.truth(tracer), scans.read(study, tracer)
    curves = voxel_curves(image, scan.brain)
    reference = region_curves(image, scan.reference if scan.reference.any() else scan.brain, [1])[
        0
    ][0]
    blood = InputFunction(scan.blood.time[::5], scan.blood.parent[::5], scan.blood.whole_blood[::5])
    inputs = {"reference": reference, "plasma": blood, "dose": 5000.0}
    if tracer == "fdg":
        inputs["vessels"] = solve_stare(
            scan.frames, _rotating(image, scan), blood.blood_means(scan.frames)
        )
    calls = {}
    for label, model in MODELS.items():
        if (label in _TRAPPED) == (tracer == "fdg"):
            options = {name: value for name, value in _OPTIONS.items() if name in model.options}
            some = curves if model.voxels else curves[:: len(curves) // 500]
            calls[label] = (
                partial(model.load(), scan.frames, some, inputs[model.input], **options),
                len(some),
            )
    if "Logan" in calls:
        calls["Logan (OLS)"] = partial(calls["Logan"][0], regression="ols"), len(curves)
    return calls, {
        "curves": curves[:_PEERS_VOXELS],
        "reference": reference,
        "start": scan.frames.start,
        "duration": scan.frames.duration,
    }


def _peers(arrays, **environments):
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "curves.npz", **arrays)
        for name, environment in environments.items():
            if environment:
                script = Path(__file__).with_name("peers.py")
                arguments = [
                    environment / "bin" / "python",
                    script,
                    name,
                    Path(folder) / "curves.npz",
                ]
                one_core = timing.ENVIRONMENT | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
                out = subprocess.run(
                    arguments, stdout=subprocess.PIPE, env=one_core, check=True
                ).stdout
                found |= {label: (name, t) for label, t in json.loads(out.splitlines()[-1]).items()}
    return found


def models(studies, petpal, niftypad):
    for study in studies:
        title = f"Microseconds a voxel, {study.title}"
        table(title, "Model", "One core", "Two cores: gain", "With errors", "Peer", "Times faster")
        peers = None
        for tracer in scans.SUBJECTS:
            calls, arrays = _calls(study, tracer)
            peers = _peers(arrays, petpal=petpal, niftypad=niftypad) if peers is None else peers
            for label, (call, count) in calls.items():
                times = []
                for threads, errors in ((1, False), (2, False), (1, True)):
                    set_thread_count(threads)
                    times.append(best(partial(call, errors=errors), 0.5) / count * 1e6)
                one, two, with_errors = times
                name, theirs = peers.get(label, (None, None))
                against = (f"{name} {theirs:.3g}", f"{theirs / one:.0f}") if name else ("", "")
                row(label, f"{one:.3g}", f"{one / two:.2f}", f"{with_errors:.3g}", *against)
    set_thread_count(None)


def one_curve(study):
    scan = study.truth("carfentanil")
    blood = InputFunction(scan.blood.time, scan.blood.parent, scan.blood.whole_blood)
    noisy = scan.curves[:20] * np.random.default_rng(0).normal(1, 0.03, (20, len(scan.frames)))

    def one_by_one():
        return [two_tcm(scan.frames, curve, blood, vb=None, errors=True) for curve in noisy]

    table("One curve in each call", "Fit", "Milliseconds")
    row("2TCM with vB, restarts and errors", f"{best(one_by_one) / len(noisy) * 1e3:.1f}")


def _stage_times(study):
    scan, image = study.truth("fdg"), scans.read(study, "fdg")
    frames, affine, size, fwhm = (
        scan.frames,
        scan.affine,
        scan.design.voxel_size,
        scan.design.psf_fwhm,
    )
    times = {}

    def timed(name, function, *arguments, **keywords):
        results = []
        times[name] = best(lambda: results.append(function(*arguments, **keywords)), 0)
        return results[-1]

    def masks():
        mean = mean_image(image, frames.duration)
        return head_mask(mean, size), brain_mask(mean, size)

    timed("Read the image", lambda: scans.read(study, "fdg").shape)
    timed("Estimate motion", estimate_motion, image, affine, frames)
    head, brain = timed("Masks", masks)
    timed("Regional curves", region_curves, image, scan.labels, list(scan.names))
    timed("GTM", gtm_curves, image, scan.labels, list(scan.names), size, fwhm)
    timed("Denoising", lambda: denoise(image, brain, frames, size)[1])
    vessels = timed("STARE: clustering", find_vessels, image, affine, frames, fwhm, head, brain)
    timed("STARE: STC", stc_curve, image, affine, vessels.mask, fwhm)
    anchor = timed(
        "STARE: anchor",
        tube_curve,
        image,
        affine,
        frames,
        fwhm,
        vessels,
    )
    timed("STARE: bounds and rotations", solve_stare, frames, _rotating(image, scan), anchor)
    return times


def stages(studies):
    table("Seconds for each stage", "Stage", *(study.title for study in studies))
    times = [_stage_times(study) for study in studies]
    for name in times[0]:
        row(name, *(f"{each[name]:.2f}" for each in times))
