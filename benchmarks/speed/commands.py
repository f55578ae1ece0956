"""Whole commands, as users run them."""

import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.speed import scans
from benchmarks.speed.timing import command, row, table
from bids_petquant.core.models import MODELS
from bids_petquant.dataset.writing import write_table
from bids_petquant.imaging.regions import region_curves
from bids_petquant.simulation import add_scan, simulate

APP = Path(sys.executable).with_name("bids-petquant")
BARE = ("--no-motion-correction", "--no-denoise", "--no-error-maps", "--no-report")
LSC = ("--models", "LSCLogan")


def _ours(root, labels, subjects, *options, **keywords):
    out = root.with_name("out")
    arguments = [APP, root, out, "participant", "--derivatives", labels, *options]
    arguments += ["--participant-label", *subjects] if subjects else []
    return command(arguments, partial(shutil.rmtree, out, ignore_errors=True), **keywords)


def _scan(study, tracer, *options, **keywords):
    study.pet(tracer)
    options += ("--psf-fwhm", study.design.fwhm)
    return _ours(study.root, study.labels, [scans.SUBJECTS[tracer]], *options, **keywords)


def _first_run(study):
    with tempfile.TemporaryDirectory() as cache:
        return _scan(study, "carfentanil", *LSC, *BARE, repeats=1, NUMBA_CACHE_DIR=cache)


def _petpal(study, environment):
    """Its reference Logan map, given the brain mask and the reference curve."""
    scan, folder = study.truth("carfentanil"), study.root.with_name("petpal")
    folder.mkdir(exist_ok=True)
    nib.save(nib.Nifti1Image(scan.brain.astype(np.uint8), scan.affine), folder / "mask.nii.gz")
    (reference,), _ = region_curves(scans.read(study, "carfentanil"), scan.reference, [1])
    times = {"frame_start(min)": scan.frames.start, "frame_end(min)": scan.frames.end}
    write_table(folder / "tacs.tsv", times | {"ref": reference, "ref_unc": 0 * reference})
    given = {
        "input-image-path": study.pet("carfentanil"),
        "out-image-prefix": folder / "sub-cfn",
        "mask-image-path": folder / "mask.nii.gz",
        "tacs-path": folder / "tacs.tsv",
        "reference-region": "ref",
        "k2-prime": 0.115,
        "start-time": 30,
    }
    arguments = [part for name, value in given.items() for part in (f"--{name}", value)]
    return command([environment / "bin" / "petpal-logan-ref-parametric", *arguments])


def whole_commands(studies, petpal):
    table("Whole commands, given labels", "Command", *(study.title for study in studies))
    jobs = {
        "One LSC-Logan map": lambda s: _scan(s, "carfentanil", *LSC, *BARE),
        "The same, on its first run after install": _first_run,
        "With error map, denoised map and report": lambda s: _scan(s, "carfentanil", *LSC, BARE[0]),
        "With motion correction too (the default)": lambda s: _scan(s, "carfentanil", *LSC),
        "STARE with all maps and report": lambda s: _scan(s, "fdg", "--models", "STARE", BARE[0]),
    }
    if petpal:
        jobs["`petpal-logan-ref-parametric`"] = lambda s: _petpal(s, petpal)
    for name, job in jobs.items():
        row(name, *map(job, studies))
    table("Start-up", "Command", "Cost")
    for option in ("--help", "--version"):
        row(f"`{option}`", command([APP, option]))


def each_model(studies):
    table("Seconds for one model's table and plain maps", "Model", *(s.title for s in studies))
    for label in MODELS:
        tracer = "fdg" if label in ("STARE", "Patlak", "2TCM3k") else "carfentanil"
        costs = (_scan(study, tracer, "--models", label, *BARE, repeats=1) for study in studies)
        row(label, *(f"{cost.seconds:.1f}" for cost in costs))


def from_raw(folder):
    """One moving head with its T1w, and no option. It needs the atlas in TEMPLATEFLOW_HOME."""
    root, design = folder / "raw", scans.SIZES["medium"]
    if not root.exists():
        faults = {"warp": 3, "pose": (8, 8), "motion": (8, 4), "t1w_offset": (30, 10)}
        scan = simulate(replace(design, seed=4243, t1w=True, **faults))
        add_scan(root, scan, {"sub": "01"}, labels=False)
    out = folder / "out"
    clear = partial(shutil.rmtree, out, ignore_errors=True)
    table("From raw PET and T1w, " + "×".join(map(str, design.shape)), "Job", "Cost")
    row("The whole participant level", command([APP, root, out, "participant"], clear, 1))
    cost = command([APP, root, out, "participant", "--reports-only"])
    row(
        "Its report alone", f"{cost}; a file of {(out / 'sub-01.html').stat().st_size / 1e6:.1f} MB"
    )


def _cohort(study, count):
    """A dataset of `count` participants, whose files are links to one scan's."""
    study.pet("carfentanil")
    root = study.root.with_name(f"cohort-{count}")
    if not root.exists():
        for source, target in ((study.root, root), (study.labels, root / "derivatives" / "labels")):
            for number in range(count):
                folder = target / f"sub-{number:04}" / "pet"
                folder.mkdir(parents=True)
                for file in source.glob("sub-cfn/pet/*"):
                    (folder / file.name.replace("cfn", f"{number:04}")).symlink_to(file)
        shutil.copy(study.root / "dataset_description.json", root)
    return root, root / "derivatives" / "labels"


def scaling(folder):
    small = scans.Study(folder, "small")
    table(f"More scans, each {small.title}", "Job", "Cost")
    for count in (3, 30):
        row(f"{count} scans", _ours(*_cohort(small, count), [], *LSC, *BARE))
    for count in (3, 1000):
        row(f"One participant of {count:,}", _ours(*_cohort(small, count), ["0001"], *LSC, *BARE))
