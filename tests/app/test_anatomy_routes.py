"""Labels that must be registered to the PET, and maps in other spaces."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.processing import resample_from_to

from bids_petquant.simulation import add_scan, simulate, small_design
from tests import helpers
from tests.helpers import read_tsv, run, save

REGIONS = ["frontal-cortex", "parietal-cortex", "temporal-cortex", "thalamus", "striatum"]
OPTIONS = ("--no-report", "--no-denoise", "--no-error-maps")
HEAD = small_design("carfentanil", seed=11, noise=0.05, t1w=True, t1w_voxel_size=2)


def fit(raw, out, *options):
    ran = run(raw, out, "participant", *OPTIONS, *options)
    assert ran.code == 0, ran.err
    (table,) = out.rglob("sub-01*_kinpar.tsv")
    return read_tsv(table).set_index("name").DVR[REGIONS].to_numpy()


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    """A warped and turned head whose T1w's header is far off, and its result with true labels."""
    folder = tmp_path_factory.mktemp("subject")
    scan = simulate(replace(HEAD, warp=2.5, pose=(6, 6), t1w_offset=(25, 8)))
    raw = folder / "raw"
    add_scan(raw, scan, {"sub": "01"})
    labels = raw / "derivatives" / "labels"
    return raw, scan, fit(raw, folder / "out", "--derivatives", labels, "--regions-only")


def test_a_users_atlas_and_maps_in_both_spaces(subject, tmp_path):
    raw, scan, expected = subject
    template = simulate(replace(HEAD, t1w_bias=0)).t1w
    image = save(tmp_path / "tpl-mine_T1w.nii", template.image, template.affine)
    atlas = save(tmp_path / "atlas-parts_dseg.nii", template.labels, template.affine)
    save(atlas.with_suffix(".tsv"), pd.DataFrame(scan.names.items(), columns=["index", "name"]))
    options = ("--atlas", atlas, "--template", image, "--output-spaces", "T1w", "mine")
    assert fit(raw, tmp_path / "out", *options) == pytest.approx(expected, rel=0.05)

    folder = tmp_path / "out" / "sub-01" / "pet"
    assert (folder / "sub-01_seg-parts_model-LSCLogan_kinpar.tsv").exists()
    for space, anatomy in (("T1w", scan.t1w), ("mine", template)):
        moved = nib.load(folder / f"sub-01_space-{space}_model-LSCLogan_meas-BPND_mimap.nii.gz")
        labels = resample_from_to(nib.Nifti1Image(anatomy.labels, anatomy.affine), moved, order=0)
        thalamus = np.isin(np.asarray(labels.dataobj), [10, 49])
        assert 1 + np.nanmean(moved.get_fdata()[thalamus]) == pytest.approx(expected[3], rel=0.08)


def test_freesurfers_labels(subject, tmp_path):
    raw, scan, expected = subject
    folder = tmp_path / "subjects" / "sub-01" / "mri"
    folder.mkdir(parents=True)
    for name, data in (("orig", scan.t1w.image), ("aparc+aseg", scan.t1w.labels)):
        image = nib.MGHImage(data.astype(np.int32), scan.t1w.affine)
        nib.save(image.as_reoriented(nib.orientations.axcodes2ornt("LIA")), folder / f"{name}.mgz")
    found = fit(raw, tmp_path / "out", "--fs-subjects-dir", tmp_path / "subjects", "--regions-only")
    assert found == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda labels: np.roll(labels, 3, axis=0), "mm from where"),
        (lambda labels: labels[:, ::-1], "labels"),
    ],
)
def test_misplaced_labels_are_refused(subject, study, change, words):
    _, scan, _ = subject
    add_scan(study.raw, replace(scan, t1w=None), {"sub": "01"}, labels=False)
    study.add_labels(labels=change(scan.labels), affine=scan.affine, names=scan.names)
    ran = study.run(*helpers.QUICK)
    assert ran.code == 65
    assert words in ran.errors[0]


def test_labels_drawn_before_the_head_moved_follow_it(tmp_path):
    results = []
    for name, motion in (("still", (0, 0)), ("moving", (10, 5))):
        raw = tmp_path / name
        add_scan(raw, simulate(replace(HEAD, t1w=False, motion=motion)), {"sub": "01"})
        labels = raw / "derivatives" / "labels"
        results.append(fit(raw, tmp_path / f"{name}-out", "-d", labels, "--regions-only"))
    assert results[1] == pytest.approx(results[0], rel=0.03)


def test_the_atlas_is_asked_for_clearly_when_it_cannot_be_had(study, monkeypatch):
    study.add_image()
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(save(study.folder / "file", "") / "home"))
    ran = run(study.raw, study.out, "participant", *OPTIONS)
    assert ran.code == 66
    assert "TEMPLATEFLOW_HOME" in ran.errors[0]


def test_petpreps_transforms_carry_labels_and_maps(study):
    import SimpleITK

    def translation(path, right):
        """A transform whose target lies this many mm to the right of its source."""
        path.parent.mkdir(parents=True, exist_ok=True)
        transform = SimpleITK.AffineTransform(3)
        transform.SetTranslation((right, 0, 0))  # ITK maps target to source, and x points left
        SimpleITK.WriteTransform(transform, str(path))
        return nib.affines.from_matvec(np.eye(3), [right, 0, 0])

    pet, anat = (study.derived / "sub-01" / kind for kind in ("pet", "anat"))
    study.add_sidecar()
    save(pet / "sub-01_desc-preproc_pet.nii.gz", helpers.pet_image())
    to_t1w = translation(pet / "sub-01_from-petref_to-T1w_mode-image_xfm.txt", 15)
    to_mni = translation(anat / "sub-01_from-T1w_to-MNI152NLin2009cAsym_mode-image_xfm.h5", -40)
    labels = helpers.label_image()
    save(anat / "sub-01_seg-gtm_dseg.nii.gz", labels, to_t1w @ helpers.AFFINE)
    save(
        study.derived / "seg-gtm_dseg.tsv",
        pd.DataFrame(helpers.NAMES.items(), columns=["index", "name"]),
    )
    grid = to_mni @ to_t1w @ helpers.AFFINE
    save(pet / "sub-01_space-MNI152NLin2009cAsym_petref.nii.gz", labels, grid)
    study.fit("--output-spaces", "MNI152NLin2009cAsym")
    assert study.kinpar().BPND["Left-Putamen"] == pytest.approx(2.5, abs=0.02)
    moved = nib.load(study.output("*space-MNI152NLin2009cAsym*mimap.nii.gz"))
    np.testing.assert_allclose(moved.affine, grid)
    np.testing.assert_allclose(moved.get_fdata()[labels == 12], 2.5, atol=0.02)
    assert study.run("--output-spaces", "fsaverage").code == 64
