"""Motion correction, registration and their effect on outcomes, on simulated subjects.

    python -m benchmarks.validation.preprocessing {still,geometry,outcomes} [--heads FOLDER]

The subjects are CerebrA, warped. With --heads (see `real_heads`) they are a real head instead.
"""

import argparse
import contextlib
import io
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_petquant.cli.main import main as command
from bids_petquant.core.anatomy import members
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.atlas import default_atlas_files, load_atlas
from bids_petquant.dataset.labels import read_names
from bids_petquant.imaging import registration
from bids_petquant.imaging.motion import apply_motion, estimate_motion
from bids_petquant.imaging.resample import Volume, move_points, resample_labels
from bids_petquant.simulation import Design, add_scan, load_anatomy, simulate

TRACERS = ("fdg", "carfentanil", "raclopride", "fdg", "pib", "dasb", "fdg", "pib-negative")
LARGE = [
    f"{part}-cortex" for part in ("frontal", "parietal", "temporal", "occipital", "cerebellar")
]
REGIONS = [*LARGE, "cingulate-cortex", "striatum", "thalamus", "hippocampus"]


@cache
def atlas():
    files = default_atlas_files()
    return load_atlas(files, read_names(files.table))


def atlas_anatomy():
    files = default_atlas_files()
    return load_anatomy(files.template, files.labels, read_names(files.table))


def repainted(anatomy):
    """The same head with a sharp T1w of flat tissues, which shares no texture with the template."""
    brightness = {"white": 230, "csf": 45}
    values = np.array([brightness.get(group, 140) for group in anatomy.groups], np.float32)
    near = ndimage.maximum_filter(anatomy.is_brain[anatomy.codes], 5)
    outside = np.where(near, np.minimum(anatomy.t1w, 60), anatomy.t1w**2.0 / 160)
    t1w = np.where(anatomy.indices[anatomy.codes] > 0, values[anatomy.codes], outside)
    return replace(anatomy, t1w=t1w.astype(np.float32))


def subjects(first, count, real=None):
    """Every third has atrophy; every other has a repainted, defaced T1w."""
    plain = real or atlas_anatomy()
    anatomies = [plain, real or repainted(plain)]
    for seed in range(first, first + count):
        between = np.random.default_rng(seed).uniform
        yield Design(
            TRACERS[seed % len(TRACERS)],
            seed=seed,
            anatomy=anatomies[seed % 2],
            warp=0 if real else between(2.5, 3.5),
            head_size=1 if real else between(0.88, 1.0),
            atrophy=between(0.3, 0.6) if seed % 3 == 0 and not real else 0,
            pose=(between(0, 8), between(0, 15)),
            motion=(between(5, 10), between(2.5, 5)),
            fwhm=between(4, 6.5),
            noise=between(0.05, 0.12)
            if TRACERS[seed % len(TRACERS)] == "fdg"
            else between(0.1, 0.25),
            end_slice_noise=2,
            heterogeneity=0.08,
            t1w=True,
            t1w_bias=between(0.2, 0.5),
            t1w_offset=(between(20, 60), between(10, 30)),
            defaced=bool(seed % 2),
        )


def indices_of(region):
    names = atlas().names
    return np.array(list(names))[members(region, list(names.values()))]


def dice(one, other, region):
    a, b = np.isin(one, indices_of(region)), np.isin(other, indices_of(region))
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def rms(difference):
    return np.sqrt(np.mean(np.sum(difference**2, axis=-2), axis=-1))


def still(design):
    scan = simulate(replace(design, motion=(0, 0), t1w=False))
    motion = estimate_motion(scan.image, scan.affine, scan.frames)
    return {"frames": len(scan.frames), "frames changed": motion.moved.sum()}


def geometry(design):
    scan, template, labels = simulate(design), atlas().template, atlas().labels
    brain = move_points(np.argwhere(scan.brain)[::20].T, (scan.affine,))
    motion = estimate_motion(scan.image, scan.affine, scan.frames)
    # From a point of the head in the first frame to where each corrected frame shows it.
    shown = np.linalg.inv(motion.matrices) @ scan.motion
    places = np.array([move_points(brain, (matrix,)) for matrix in shown])
    usual = np.argmin(rms(places - np.median(places, axis=0)))
    residual, late = rms(places - np.median(places, axis=0)), scan.frames.mid > 5
    apply_motion(scan.image, scan.affine, motion, scan.image)
    pet = registration.registration_image(scan.image, scan.affine, scan.frames)
    t1w = Volume(scan.t1w.image, scan.t1w.affine)
    warp = registration.register_t1w_to_template(t1w, template, labels)
    anatomy = Volume(resample_labels(warp.labels, t1w.grid, warp.backward), t1w.affine)
    rigid = registration.register_pet_to_t1w(pet, t1w, anatomy)
    direct = registration.register_pet_to_template(pet, template, labels)
    returned = move_points(brain, (shown[usual], *rigid.backward, scan.t1w.to_pet))
    row = {
        "motion, median late": np.median(residual[late]),
        "motion, worst late": residual[late].max(),
        "motion, median early": np.median(residual[~late]),
        "PET to T1w": rms(returned - brain),
        "score, T1w to template": warp.score,
        "score, PET to T1w": rigid.score,
        "score, PET to template": direct.score,
    }
    for route, source, chain in (
        ("T1w", warp.labels, rigid.backward + warp.backward),
        ("no T1w", labels, direct.backward),
    ):
        found = resample_labels(source, pet.grid, (shown[usual], *chain))
        row |= {f"Dice, {route}, {r}": dice(found, scan.labels, r) for r in REGIONS}
    return row


def outcome(scan, true_labels=False):
    """Regional 1 + BPND, or Ki, from the command with no option that changes a number."""
    fdg = scan.design.tracer == "fdg"
    with tempfile.TemporaryDirectory() as folder:
        bids, out = Path(folder, "bids"), Path(folder, "out")
        add_scan(bids, scan, {"sub": "01"}, labels=true_labels)
        options = ["--regions-only", "--no-report", "--nprocs", "1", "-w", f"{folder}/work"]
        options += ["--psf-fwhm", str(scan.design.psf_fwhm[0])] if fdg else []
        options += ["--derivatives", f"labels={bids}/derivatives/labels"] if true_labels else []
        with contextlib.redirect_stderr(io.StringIO()) as log:
            failed = command([str(bids), str(out), "participant", *options])
        if failed:
            raise DataError(log.getvalue())
        (table,) = out.rglob(f"*model-{'STARE' if fdg else 'LSCLogan'}_kinpar.tsv")
        rows = pd.read_csv(table, sep="\t", index_col="name").loc[REGIONS]
    return rows["Ki"] if fdg else 1 + rows["BPND"]


def outcomes(design):
    truth = outcome(simulate(replace(design, motion=(0, 0), t1w=False)), true_labels=True)
    scan, row = simulate(design), {}
    for route, given in (("T1w", scan), ("no T1w", replace(scan, t1w=None))):
        errors = 100 * (outcome(given) / truth - 1)
        row |= {f"% error, {route}, {region}": errors[region] for region in REGIONS}
    return row


def main():
    studies = {"still": still, "geometry": geometry, "outcomes": outcomes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--heads", type=Path)
    parser.add_argument("--first", type=int, default=300, help="seeds under 300 were developed on")
    parser.add_argument("--count", type=int, default=8)
    arguments = parser.parse_args()
    real = None
    if arguments.heads:
        from benchmarks.validation.real_heads import surface_anatomy

        real = surface_anatomy(arguments.heads)
    rows = {}
    for design in subjects(arguments.first, arguments.count, real):
        name = f"{design.seed} {design.tracer}{' atrophy' * bool(design.atrophy)}"
        try:
            rows[name] = studies[arguments.study](design)
        except DataError as error:
            print(f"{name} was refused: {error}")
    table = pd.DataFrame(rows)
    summary = table.agg(["min", "median", "max"], axis=1)
    print(table.join(summary).to_string(float_format="%.2f"))


if __name__ == "__main__":
    main()
