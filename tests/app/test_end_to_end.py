"""The command on a phantom whose kinetics are known in closed form."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_petquant.core.models import MODELS
from tests import helpers
from tests.helpers import BPND, DURATION, K2PRIME, NAMES, START, Study, read_tsv, save

BINDING = ["LSCLogan", "LoganRef", "MRTM1", "MRTM2", "SRTM", "SRTM2"]
TRUTH = pd.Series(BPND)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("study") / "étude 1")
    study.add_image("sub-01_ses-a_trc-rac")
    study.add_blood("sub-01_ses-a_trc-rac")
    save(study.raw / "participants.tsv", "participant_id\tweight\nsub-01\t80\n")
    models = [label.lower() for label in MODELS if label != "STARE"]
    ran = study.run("--no-report", "--write-graph", "--vb", "0", "--models", *models)
    assert ran.code == 0, ran.err
    return study


@pytest.mark.parametrize("model", BINDING)
def test_binding_potential_is_recovered_in_regions_and_voxels(fitted, model):
    np.testing.assert_allclose(fitted.kinpar(model).BPND[TRUTH.index], TRUTH, atol=0.02)
    image = nib.load(fitted.output(f"*rac_model-{model}_meas-BPND_mimap.nii.gz"))
    assert image.get_data_dtype() == np.float32
    np.testing.assert_allclose(image.affine, helpers.AFFINE)
    values, labels = image.get_fdata(), helpers.label_image()
    for index, name in NAMES.items():
        np.testing.assert_allclose(values[labels == index], BPND[name], atol=0.02)
    assert np.isnan(values[0, 0, 0])


@pytest.mark.parametrize("model", ["1TCM", "2TCM", "Logan", "MA1"])
def test_distribution_volume_is_recovered_from_arterial_blood(fitted, model):
    found = fitted.kinpar(model).VT[TRUTH.index]
    np.testing.assert_allclose(found, helpers.V_ND * (1 + TRUTH), rtol=0.02)


def test_suv_and_suvr_are_means_of_the_last_twenty_minutes(fitted):
    late = {name: helpers.curve(name)[-4:].mean() for name in BPND}
    putamen = late["Left-Putamen"]
    assert fitted.kinpar("SUV").SUV["Left-Putamen"] == pytest.approx(putamen / 5000, rel=1e-5)
    ratio = putamen / late["Left-Cerebellum-Cortex"]
    assert fitted.kinpar("SUVR").SUVR["Left-Putamen"] == pytest.approx(ratio, rel=1e-5)


def test_merged_regions_are_weighted_by_volume(fitted):
    curves = read_tsv(fitted.output("*_seg-test_tacs.tsv"))
    expected = (48 * curves["Left-Putamen"] + 36 * curves["Right-Putamen"]) / 84
    np.testing.assert_allclose(curves["striatum"], expected, rtol=1e-8)


def test_sidecar_says_what_was_used(fitted):
    sidecar = fitted.sidecar()
    assert sidecar["K2Prime"] == pytest.approx(K2PRIME, rel=0.03)
    assert sidecar["ReferenceRegion"] == ["Left-Cerebellum-Cortex", "Right-Cerebellum-Cortex"]
    past = np.flatnonzero(sidecar["TStar"] <= (START + DURATION / 2) / 60) + 1
    assert sidecar["FramesUsed"] == past.tolist()
    assert sidecar["Sources"] == [
        "bids:raw:sub-01/ses-a/pet/sub-01_ses-a_trc-rac_pet.nii.gz",
        "bids:derived:sub-01/ses-a/pet/sub-01_ses-a_trc-rac_seg-test_dseg.nii.gz",
    ]
    links = json.loads((fitted.out / "dataset_description.json").read_text())["DatasetLinks"]
    assert links == {"raw": fitted.raw.as_uri(), "derived": fitted.derived.as_uri()}


def test_every_output_has_a_sidecar_and_nothing_else_is_left(fitted):
    names = set(fitted.outputs())
    assert {name.split(".")[0] + ".json" for name in names} <= names
    listed = {
        f for part in fitted.status("sub-01_ses-a_trc-rac")["Parts"].values() for f in part["Files"]
    }
    assert names == listed
    assert not list((fitted.out / ".work").glob("*/*"))


def test_pybids_can_query_the_outputs(fitted):
    from bids import BIDSLayout

    config = ["bids", "derivatives", str(fitted.out / "pybids_config.json")]
    layout = BIDSLayout(fitted.out, validate=False, config=config)
    (found,) = layout.get(model="SRTM2", meas="R1", desc="se", extension=".nii.gz")
    assert found.entities["tracer"] == "rac"
    assert found.get_metadata()["ModelName"] == "SRTM2"


def test_the_graph_has_its_named_steps(fitted):
    graph = (fitted.out / "logs" / "sub-01_ses-a_trc-rac_graph.dot").read_text()
    assert "frame_timing -> read_pet" in graph
    assert "reference_region_masking -> reference_curve" in graph
    assert "k2prime_mrtm1 -> lsc_logan" in graph


def test_its_own_curves_and_input_function_can_be_fitted_again(fitted, tmp_path):
    options = ["--regions-only", "--no-report", "--vb", "0", "--models", "LSCLogan", "1TCM"]
    ran = helpers.run(fitted.raw, tmp_path, "participant", "--derivatives", fitted.out, *options)
    assert ran.code == 0, ran.err
    (table,) = tmp_path.rglob("*1TCM_kinpar.tsv")
    again = read_tsv(table).set_index("name").VT
    np.testing.assert_allclose(again[TRUTH.index], fitted.kinpar("1TCM").VT[TRUTH.index], rtol=1e-3)


def test_maps_cover_unlabelled_brain(study):
    study.add_image()
    labels = helpers.label_image()
    study.add_labels(labels=np.where(labels == 10, 0, labels).astype(np.float32))
    study.fit()
    values = nib.load(study.output("*BPND_mimap.nii.gz")).get_fdata()
    np.testing.assert_allclose(values[labels == 10], 1.0, atol=0.02)
    assert "Left-Thalamus" not in study.kinpar().index


def test_one_name_for_left_and_right(study):
    study.add_image()
    study.add_labels(names={index: name.split("-", 1)[1] for index, name in NAMES.items()})
    study.fit()
    assert study.sidecar()["ReferenceRegion"] == ["Cerebellum-Cortex (8)", "Cerebellum-Cortex (47)"]
    study.fit("--ref-region", "Cerebellum-Cortex (8)")
    found = study.kinpar().BPND[["Putamen (12)", "Putamen (51)", "putamen"]]
    np.testing.assert_allclose(found, [2.5, 2, 2.28], atol=0.02)


def test_a_static_scan_gets_suvr(study):
    study.add_image(data=helpers.pet_image()[..., -1], FrameTimesStart=3300, FrameDuration=300)
    study.fit()
    ratio = helpers.curve("Left-Putamen")[-1] / helpers.curve("Left-Cerebellum-Cortex")[-1]
    assert study.kinpar("SUVR").SUVR["Left-Putamen"] == pytest.approx(ratio)
    ran = study.run("--models", "SRTM")
    assert ran.code == 65
    assert "SUVR" in ran.errors[0]


def test_a_reference_mask_and_erosion(study):
    data, labels = helpers.pet_image(), helpers.label_image()
    mask = np.zeros(labels.shape, np.uint8)
    mask[3:9, 3:9, 2:7] = 1
    data[8, 3:9, 2:7] = helpers.curve("Left-Putamen")  # spill-in at the mask's edge
    study.add_image(data=data)
    save(study.folder / "01.nii", mask)
    study.fit("--ref-mask", study.folder / "{sub}.nii")
    assert study.kinpar().BPND["Left-Putamen"] < 2
    study.fit("--ref-mask", study.folder / "{sub}.nii", "--ref-erosion", "5")
    assert study.kinpar().BPND["Left-Putamen"] == pytest.approx(2.5, abs=0.02)
    assert study.sidecar()["ReferenceVoxels"] == 4 * 4 * 5


def test_gtm_undoes_the_blur(study):
    from scipy.ndimage import gaussian_filter

    sigma = 12 / 2.3548 / np.array([5, 5, 6, np.inf])
    study.add_image(data=gaussian_filter(helpers.pet_image(), sigma, mode="constant"))
    study.fit()
    assert study.kinpar().BPND["Left-Putamen"] < 2.1
    study.fit("--pvc", "gtm", "--psf-fwhm", "12")
    corrected = study.kinpar(scan="sub-01_pvc-gtm").BPND[TRUTH.index]
    np.testing.assert_allclose(1 + corrected, 1 + TRUTH, rtol=0.05)
    assert study.kinpar(scan="sub-01_seg").BPND["Left-Putamen"] < 2.1


def test_one_injection_in_two_runs_is_joined_on_one_clock(study):
    data, later = helpers.pet_image(), 1500.0
    first, second = START + DURATION <= 900, later <= START
    study.add_image(
        "sub-01_run-1",
        data[..., first],
        FrameTimesStart=START[first].tolist(),
        FrameDuration=DURATION[first].tolist(),
    )
    study.add_image(
        "sub-01_run-2",
        data[..., second] * 0.5 ** (later / helpers.HALF_LIFE) / 1000,
        Units="kBq/mL",
        TimeZero="10:25:00",
        InjectionStart=-later,
        FrameTimesStart=(START[second] - later).tolist(),
        FrameDuration=DURATION[second].tolist(),
    )
    study.add_image("sub-01_run-3", TimeZero="14:00:00")
    study.fit("--models", "SRTM")
    curves = read_tsv(study.output("sub-01_seg-test_tacs.tsv"))
    np.testing.assert_allclose(curves.frame_start, START[first | second])
    np.testing.assert_allclose(
        curves["Left-Putamen"], helpers.curve("Left-Putamen")[first | second], rtol=1e-5
    )
    for scan in ("sub-01_seg", "sub-01_run-3"):
        np.testing.assert_allclose(study.kinpar("SRTM", scan).BPND[TRUTH.index], TRUTH, atol=0.04)


def test_a_petprep_tree_gives_its_preprocessed_pet_and_labels_from_the_t1w_grid(study):
    scan, anat = "sub-01_ses-b", study.derived / "sub-01" / "ses-a" / "anat"
    study.add_sidecar(scan)
    study.path(f"{scan}_pet.nii.gz").touch()
    save(
        study.path(f"{scan}_space-T1w_desc-preproc_pet.nii.gz", study.derived), helpers.pet_image()
    )
    save(study.path(f"{scan}_space-T1w_desc-preproc_pet.json", study.derived), {"Units": "Bq/mL"})
    brain = (helpers.label_image() > 0).astype(np.uint8)
    save(study.path(f"{scan}_space-T1w_desc-brain_mask.nii.gz", study.derived), brain)
    fine = helpers.label_image().repeat(2, 0).repeat(2, 1).repeat(2, 2)
    halved = helpers.AFFINE @ nib.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    save(anat / "sub-01_ses-a_desc-preproc_seg-gtm_dseg.nii.gz", fine, halved)
    names = pd.DataFrame({"index": list(NAMES), "name": list(NAMES.values())})
    save(anat / "sub-01_ses-a_desc-preproc_seg-gtm_dseg.tsv", names)
    save(anat / "sub-01_ses-a_dseg.nii.gz", (fine > 0).astype(np.uint8), halved)
    study.fit()
    np.testing.assert_allclose(
        study.kinpar(scan="sub-01_ses-b_seg-gtm").BPND[TRUTH.index], TRUTH, atol=0.02
    )
    values = nib.load(study.output(f"{scan}_space-T1w_model-LSCLogan_meas-BPND_mimap.nii.gz"))
    np.testing.assert_array_equal(np.isfinite(values.get_fdata()), brain > 0)


def test_names_that_look_like_formulas_stay_text(study):
    study.add_curves(table=helpers.curve_table().rename(columns={"Left-Putamen": "=1+1"}))
    study.fit("--regions-only")
    assert study.kinpar().BPND["'=1+1"] == pytest.approx(2.5, abs=0.02)
