"""Bad input gets one clear line and its exit code, and leaves no results."""

import gzip

import nibabel as nib
import numpy as np
import pytest

from tests import helpers
from tests.helpers import DURATION, QUICK, START, run, save


def refused(study, code, *words, options=()):
    ran = study.run(*QUICK, *options)
    assert ran.code == code, ran.err
    (line,) = ran.err.splitlines()
    assert all(word in line for word in words), line
    assert study.outputs() == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"FrameDuration": None}, ["FrameDuration: is missing"]),
        ({"InjectionStart": "n/a"}, ["InjectionStart: is missing"]),
        ({"InjectionStart": "10:00:05"}, ["InjectionStart", "seconds from TimeZero"]),
        ({"InjectionStart": -3e6}, ["InjectionStart", "too far"]),
        ({"ImageDecayCorrectionTime": None}, ["ImageDecayCorrectionTime: is missing"]),
        ({"Units": "counts"}, ["Units", "'counts'"]),
        ({"Units": "mBq/mL"}, ["Units", "millibecquerels"]),
        ({"TracerRadionuclide": "X1"}, ["TracerRadionuclide"]),
        ({"AttenuationCorrection": "none"}, ["AttenuationCorrection"]),
        ({"FrameDuration": (START + DURATION).tolist()}, ["FrameDuration", "end times"]),
        ({"FrameDuration": [0, *DURATION[1:]]}, ["FrameDuration", "frame 1 lasts 0"]),
        ({"FrameDuration": [40, *DURATION[1:]]}, ["FrameDuration", "into the next"]),
        ({"FrameDuration": DURATION[:-1].tolist()}, ["FrameDuration", "22 values"]),
        ({"FrameDuration": (DURATION / 60).tolist()}, ["FrameDuration", "seconds"]),
        ({"FrameTimesStart": (START + DURATION / 2).tolist()}, ["mid-times"]),
        ({"FrameTimesStart": ((START - 20) % 86400).tolist()}, ["FrameTimesStart", "midnight"]),
        (
            {"FrameTimesStart": (START * 1e3).tolist(), "FrameDuration": (DURATION * 1e3).tolist()},
            ["milliseconds"],
        ),
        (
            {"FrameTimesStart": (START / 60).tolist(), "FrameDuration": (DURATION / 60).tolist()},
            ["not minutes"],
        ),
        (
            {"FrameTimesStart": START[:-1].tolist(), "FrameDuration": DURATION[:-1].tolist()},
            ["lists 22 frames", "has 23"],
        ),
    ],
)
def test_a_faulty_sidecar(study, fields, words):
    study.add_image(**fields)
    refused(study, 65, "sub-01_pet.json", *words)
    assert study.status()["Status"] == "failed"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda whole: b"", "empty"),
        (lambda whole: whole[: len(whole) // 2], "cut off"),
        (lambda whole: whole[:-8] + bytes(4) + whole[-4:], "damaged"),
        (lambda whole: gzip.compress(gzip.decompress(whole)[:-5000]), "cut off"),
        (lambda whole: b"<!DOCTYPE html><title>404</title>" * 20, "not a NIfTI"),
    ],
)
def test_a_damaged_image(study, damage, words):
    path = study.add_image()
    path.write_bytes(damage(path.read_bytes()))
    refused(study, 65, "sub-01_pet.nii.gz", words)


def test_an_image_that_was_not_fetched(study):
    path = study.add_image()
    path.unlink()
    path.symlink_to(study.folder / "annex" / "object")
    refused(study, 66, "sub-01_pet.nii.gz", "datalad get")


def test_an_image_past_the_limits_is_refused_from_its_header(study):
    header = nib.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000, 23))
    study.add_image().write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    refused(study, 65, "past the limits")


def test_frames_in_reverse(study):
    study.add_image(data=helpers.pet_image()[..., ::-1])
    refused(study, 65, "reverse")


def test_a_scan_that_misses_the_arrival(study):
    fields = {"FrameTimesStart": START[6:].tolist(), "FrameDuration": DURATION[6:].tolist()}
    study.add_image(data=helpers.pet_image()[..., 6:], **fields)
    refused(study, 65, "misses the tracer's arrival")
    study.fit("--models", "SUVR")


def test_a_late_start_that_precedes_the_arrival_is_fitted(study):
    fields = {"FrameTimesStart": START[1:].tolist(), "FrameDuration": DURATION[1:].tolist()}
    study.add_image(data=helpers.pet_image()[..., 1:], InjectionStart=-30, **fields)
    study.fit()
    assert study.kinpar().BPND["Left-Putamen"] == pytest.approx(2.5, abs=0.05)


def test_tracer_before_the_injection(study):
    study.add_image(InjectionStart=180)
    refused(study, 65, "InjectionStart", "before the injection")


def test_labels_beside_the_head(study):
    study.add_image()
    study.add_labels(affine=nib.affines.from_matvec(np.eye(3), [40, 0, 0]) @ helpers.AFFINE)
    refused(study, 65, "dseg.nii.gz", "do not overlap the head")


def test_a_reference_region_outside_the_field_of_view(study):
    study.add_image(
        data=helpers.pet_image()[:, :, 6:],
        affine=helpers.AFFINE @ nib.affines.from_matvec(np.eye(3), [0, 0, 6]),
    )
    refused(study, 65, "cerebellar-cortex is 80% outside the field of view")


def test_an_empty_reference_region(study):
    study.add_image()
    study.add_labels(names=helpers.NAMES | {174: "Pons"})
    refused(study, 65, "pons is empty", options=["--ref-region", "pons"])


def test_interpolated_labels(study):
    study.add_image()
    study.add_labels(labels=helpers.label_image() * np.float32(0.7))
    refused(study, 65, "whole numbers")


def test_an_unknown_region_lists_the_near_names(study):
    study.add_image()
    refused(study, 64, "'cerebelum'", "Cerebellum-Cortex", options=["--ref-region", "cerebelum"])


def test_two_label_images_need_a_choice(study):
    study.add_image()
    study.add_labels(seg="other")
    refused(study, 64, "2 label images", "--seg")
    study.fit("--seg", "other")
    assert "seg-other" in study.output("*kinpar.tsv").name


def test_an_unknown_tracer_says_which_options_to_give(study):
    study.add_image(TracerName="[11C]XYZ-1")
    refused(study, 64, "--ref-region", "--models")
    study.fit("--ref-region", "cerebellum")
    assert study.kinpar().BPND["Left-Thalamus"] == pytest.approx(1, abs=0.02)


def test_stare_needs_the_resolution_and_a_bolus(study):
    study.add_image(TracerName="[18F]FDG")
    refused(study, 64, "--psf-fwhm")
    study.add_image(TracerName="Fluorodeoxyglucose", ModeOfAdministration="infusion")
    refused(study, 65, "ModeOfAdministration", options=["--psf-fwhm", "5"])


def test_a_dose_that_cannot_be_true(study):
    study.add_image(InjectedRadioactivity=653790, InjectedRadioactivityUnits="Bq", BodyWeight=75)
    refused(study, 65, "InjectedRadioactivity", options=["--models", "SUV"])


@pytest.mark.parametrize(
    ("change", "unit", "words"),
    [
        (lambda t: t.rename(columns={"time": "SampleTime"}), "Bq/mL", ["time: no such column"]),
        (lambda t: t.assign(metabolite_parent_fraction=80), "Bq/mL", ["parent_fraction: line 2"]),
        (lambda t: t.drop(columns="metabolite_parent_fraction"), "Bq/mL", ["--no-metabolites"]),
        (lambda t: t[t.time < 400], "Bq/mL", ["covers only"]),
        (lambda t: t, "kBq/mL", ["Units", "wrong"]),
        (lambda t: t.drop(columns="whole_blood_radioactivity"), None, ["no unit is stated"]),
    ],
)
def test_faulty_blood_stops_blood_models_alone(study, change, unit, words):
    study.add_curves()
    study.add_blood(table=change(helpers.blood_table()), unit=unit)
    refused(study, 65, "_blood.", *words, options=["--regions-only", "--models", "2TCM"])
    assert "skipped" in study.fit("--regions-only").err
    assert set(study.status()["Skipped"]) == {"1TCM", "Logan", "MA1"}


def test_blood_that_could_be_of_two_injections(study):
    study.add_curves("sub-01_trc-a")
    study.add_curves("sub-01_trc-b")
    study.add_blood()
    ran = study.run("--check", "--regions-only", "--models", "2TCM")
    assert ["another injection" in line for line in ran.errors] == [True, True]


def test_a_gap_too_long_to_bridge_leaves_only_suvr(study):
    study.add_curves()
    options = ["--regions-only", "--exclude-frames", *range(14, 20)]
    refused(study, 65, "no frame from 10 to 40 min", options=[*options, "--models", "SRTM"])
    assert "done (SUVR)" in study.fit(*options).err


def test_a_scan_too_short_for_its_tracer_needs_its_models_named(study):
    study.add_curves(TracerName="fallypride")
    refused(study, 65, "needs about 90", options=["--regions-only"])
    assert "needs about 90" in study.fit("--regions-only", "--models", "SRTM").err


def test_an_empty_frame(study):
    study.add_image(data=helpers.pet_image() * (np.arange(len(START)) != 9))
    refused(study, 65, "frame 10 is empty")


def test_zeros_are_not_averaged_into_the_reference(study):
    data = helpers.pet_image()
    data[:, :, :4, -6:] = 0
    study.add_image(data=data)
    assert "40% of the reference region is outside" in study.fit().err
    assert study.kinpar().BPND["Left-Putamen"] == pytest.approx(2.5, abs=0.02)
    study.add_curves(table=helpers.curve_table().assign(**{"Left-Cerebellum-Cortex": 0}))
    assert "has empty cells" in study.run(*QUICK, "--regions-only").errors[0]


def test_a_column_of_times_is_not_a_region(study):
    study.add_curves(table=helpers.curve_table().assign(t=1e3 * (START + DURATION / 2), note="ok"))
    study.fit("--regions-only")
    assert list(study.kinpar().index) == list(helpers.BPND)


def test_a_recording_of_unknown_meaning(study):
    study.add_curves()
    study.add_blood(recording="other")
    refused(study, 65, "recording", options=["--regions-only", "--models", "2TCM"])


def test_a_sudden_step_is_named_and_kept_out_of_the_logan_plot(study):
    table = helpers.curve_table()
    table.iloc[20:, 2:] *= [0.5, 0.5, 0.75, 0.75, 0.7, 0.6]
    study.add_curves(table=table)
    assert "sudden step at frame 21 (2700 s)" in study.fit("--regions-only").err
    assert study.kinpar().BPND["Left-Putamen"] == pytest.approx(2.5, abs=0.03)
    assert max(study.sidecar()["FramesUsed"]) == 20


def test_check_lists_every_problem_of_every_scan_and_writes_nothing(study):
    study.add_image("sub-01")
    study.add_image("sub-02", Units="cps", InjectionStart=None).write_bytes(b"")
    study.add_image("sub-03")
    study.path("sub-03_pet.json").write_text("{,}")
    ran = study.run("--check")
    assert ran.code == 1
    assert "sub-01: ready" in ran.out
    assert "LSCLogan on regions and voxels: k2prime auto" in ran.out
    assert len(ran.errors) == 4
    assert not study.out.exists()
    assert study.run(*QUICK).code == 1
    statuses = [study.status(f"sub-0{n}")["Status"] for n in (1, 2, 3)]
    assert statuses == ["done", "failed", "failed"]
    assert {name[:6] for name in study.outputs()} == {"sub-01"}


def test_exit_codes_of_the_whole_run(study):
    study.add_image()
    assert study.run("--participant-label", "02").code == 18
    assert study.run("--session-label", "x").code == 18
    assert study.run("--models", "Scatchard").code == 64
    assert study.run("--t-star", "soon").code == 64
    assert study.run("--no-such-option").code == 64
    assert run(study.folder / "nowhere", study.out, "participant").code == 66
    (study.folder / "file").touch()
    assert run(study.raw, study.folder / "file" / "out", *study.arguments()[2:]).code == 73
    (study.raw / "dataset_description.json").unlink()
    assert study.run().code == 16
    assert not study.out.exists()


def test_nothing_is_written_among_the_raw_data_or_over_another_dataset(study):
    study.add_image()
    save(study.folder / "other" / "dataset_description.json", {"GeneratedBy": [{"Name": "x"}]})
    before = sorted(study.folder.rglob("*"))
    for folder in (study.raw, study.raw / "sub-01" / "out", study.derived, study.folder / "other"):
        assert run(study.raw, folder, *study.arguments()[2:]).code == 64
    assert study.run("-w", study.raw / "work").code == 64
    assert sorted(study.folder.rglob("*")) == before
