"""The command on real curves, sidecars and blood tables."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from tests import helpers
from tests.helpers import Study, read_tsv, run, save

DASB = "derivatives/PETPrep1/sub-01/ses-{0}/pet/sub-01_ses-{0}_pvc-nopvc_desc-mc_km-{1}.tsv"


def dasb_ratios(real_data, tmp_path, session, theirs, *options, their_k2prime=False):
    """Our 1 + BPND over the authors' where that is above 1.3, and our k2' over theirs."""
    root = real_data / "dasb"
    published = pd.read_csv(root / DASB.format(session, theirs), sep="\t", index_col=0)
    k2prime = published["k2'"].iloc[0]
    ran = run(
        *(root, tmp_path, "participant", "--derivatives", root / "derivatives" / "PETPrep1"),
        *("--regions-only", "--no-report", "--ref-region", "reference", "--session-label", session),
        *("--pvc-label", "nopvc", *options, *["--k2prime", k2prime] * their_k2prime),
    )
    assert ran.code == 0, ran.err
    (path,) = tmp_path.rglob("*_pvc-nopvc_*kinpar.tsv")
    binding = published.BPnd[published.BPnd > 0.3]
    ours = read_tsv(path).set_index("name").BPND[binding.index]
    used = json.loads(path.with_suffix(".json").read_text())["K2Prime"]
    return (1 + ours) / (1 + binding), used / k2prime, ran


@pytest.mark.parametrize("session", ["baseline", "rescan"])
def test_mrtm2_gives_the_authors_values(real_data, tmp_path, session):
    options = ("--models", "MRTM2", "--weights", "uniform", "--t-star", "0")
    ratio, _, ran = dasb_ratios(real_data, tmp_path, session, "mrtm2", *options, their_k2prime=True)
    assert np.abs(ratio - 1).max() < 0.01
    assert ("sudden step at frame 30 (2337 s)" in ran.err) == (session == "baseline")


def test_the_default_lsc_logan_agrees_with_the_authors(real_data, tmp_path):
    ratio, k2prime, _ = dasb_ratios(real_data, tmp_path, "rescan", "mrtm2")
    assert np.abs(ratio - 1).median() < 0.03
    assert abs(k2prime - 1) < 0.25


def test_srtm2_gives_the_authors_values(real_data, tmp_path):
    options = ("--models", "SRTM2", "--weights", "uniform")
    ratio, _, _ = dasb_ratios(real_data, tmp_path, "rescan", "srtm2", *options, their_k2prime=True)
    assert np.mean(np.abs(ratio - 1) < 0.02) >= 0.95


def test_all_of_mc1_runs_once_its_one_wrong_unit_is_corrected(real_data, tmp_path):
    root = real_data / "mc1"
    command = [root, tmp_path / "out", "participant", "--regions-only", "--no-report"]
    command += ["--derivatives", f"petprep={root / 'derivatives' / 'petprep'}"]
    (error,) = run(*command, "--check").errors
    assert "sub-01_ses-blocked_recording-manual_blood.json: Units" in error
    config = '[scan."sub-01_ses-blocked".blood_sidecar]\n'
    config += "".join(f'{n}_radioactivity.Units = "kBq/mL"\n' for n in ("plasma", "whole_blood"))
    ran = run(*command, "--config-file", save(tmp_path / "config.toml", config))
    assert ran.code == 0, ran.err
    assert "step" not in ran.err
    tables = sorted(tmp_path.rglob("*model-2TCM_kinpar.tsv"))
    assert len(tables) == 12
    ratios = []
    for path in tables:
        logan = read_tsv(path.with_name(path.name.replace("2TCM", "Logan"))).set_index("name")
        ratios.append((logan.VT / read_tsv(path).set_index("name").VT)["cerebral-cortex"])
    assert np.median(ratios) == pytest.approx(1, abs=0.05)


# For each dataset: the options that a user would give, and the fields at fault in each scan whose
# name matches a pattern. The first pattern counts; a scan that matches none is accepted.
REFERENCE = ["--ref-region", "cerebellum"]
DATASETS = {
    "mc1": ([], {}),
    "ds001705": (REFERENCE, {}),
    "ds002898": (
        ["--psf-fwhm", "5"],
        {
            "sub-04": {"Units", "FrameTimesStart", "ModeOfAdministration"},
            "sub-27": {
                "Units",
                "InjectionStart",
                "ImageDecayCorrectionTime",
                "ModeOfAdministration",
            },
            "sub-": {"Units", "ModeOfAdministration"},
        },
    ),
    "ds003382": (
        ["--psf-fwhm", "5"],
        {"rec-nac": {"rec"}, "rec-acdyn": {"ModeOfAdministration", "time"}},
    ),
    "ds004230": (
        [],
        {
            "sub-PS3[89]": {"whole_blood_radioactivity.Units"},
            "sub-PS1[17]": {"time"},
        },
    ),
    "ds004513": ([], {}),
    "ds004654": (["--no-metabolites"], {}),
    "ds004733": (["--no-metabolites"], {}),
    "ds004856": (
        [],
        {"sub-": {"FrameDuration", "InjectionStart"}},
    ),
    "ds006917": (REFERENCE, {}),
    "pet001": ([], {"sub-": {"FrameDuration"}}),
    "pet002": ([], {}),
    "pet003": ([], {"sub-": {"FrameDuration"}}),
    "pet004": ([], {"sub-": {"FrameDuration"}}),
    "pet005": ([], {}),
    "pet006": ([], {"sub-": {"FrameDuration"}}),
}


def test_every_public_dataset_is_covered(real_data):
    assert {path.name for path in (real_data / "sidecars").iterdir() if path.is_dir()} < set(
        DATASETS
    )


@pytest.mark.parametrize("dataset", DATASETS)
def test_check_accepts_each_scan_or_names_the_fields_at_fault(real_data, tmp_path, dataset):
    options, faults = DATASETS[dataset]
    study = Study(tmp_path)
    source = real_data / ("mc1" if dataset == "mc1" else f"sidecars/{dataset}")
    for path in source.rglob("*"):
        if path.is_file() and "derivatives" not in path.relative_to(source).parts:
            shutil.copyfile(path, save(study.raw / path.relative_to(source), ""))
    sidecars = sorted(study.raw.rglob("sub-*_pet.json"))
    for path in sidecars:
        starts = json.loads(path.read_text(encoding="utf-8-sig"))["FrameTimesStart"]
        save(path.with_suffix(".nii.gz"), np.ones((4, 4, 4, len(starts)), np.float32))
        study.add_labels(path.name.removesuffix("_pet.json"), helpers.label_image()[:4, :4, :4])
    ran = study.run("--check", *options)
    reports = re.findall(r"^(sub-\S+): (?:ready|cannot run)\n((?:  .*\n)*)", ran.out, re.MULTILINE)
    assert len(reports) == len(sidecars)
    for scan, lines in reports:
        fields = set(re.findall(r"error: \S+: ([\w.]+): ", lines))
        expected = next((f for pattern, f in faults.items() if re.search(pattern, scan)), set())
        assert fields == expected, f"{scan}\n{lines}"
        assert ("error" in lines) == bool(expected), f"{scan}\n{lines}"
    assert (ran.code == 0) == (not faults)
