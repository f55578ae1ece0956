"""Results do not depend on how the same measurements are stored."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import helpers
from tests.helpers import DURATION, HALF_LIFE, NAMES, START, Study, save

OPTIONS = ("--models", "LSCLogan", "1TCM", "--t-star", "20", "--vb", "0")
UNITS = {"Bq/ml": 1, "BQML": 1, "kBq/cc": 1e3, "MBq/mL": 1e6, "nCi/mL": 37, "µCi/mL": 37e3}
DATA = helpers.pet_image(noise=0.02)


def results(study):
    image = nib.as_closest_canonical(nib.load(study.output("*LSCLogan_meas-BPND_mimap.nii.gz")))
    names = list(NAMES.values())
    return 1 + study.kinpar().BPND[names], study.kinpar("1TCM").VT[names], 1 + image.get_fdata()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("clean"))
    study.add_image(data=DATA)
    study.add_blood()
    study.fit(*OPTIONS)
    return results(study)


orientations = st.tuples(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))


@settings(max_examples=12)
@given(
    unit=st.sampled_from(list(UNITS)),
    blood_unit=st.sampled_from(list(UNITS)),
    injection=st.integers(-900, 900),
    corrected_to=st.none() | st.integers(-900, 3600),
    orientation=orientations,
    label_orientation=orientations,
    dtype=st.sampled_from(["<f4", ">f8", "<i4"]),
    extension=st.sampled_from([".nii", ".nii.gz"]),
    indices=st.permutations(list(NAMES)),
    nuclide=st.sampled_from(["C11", "11C", "[11C]", "C-11"]),
)
def test_storage_makes_no_difference(
    clean,
    tmp_path_factory,
    unit,
    blood_unit,
    injection,
    corrected_to,
    orientation,
    label_orientation,
    dtype,
    extension,
    indices,
    nuclide,
):
    study = Study(tmp_path_factory.mktemp("stored"))
    rate = np.log(2) / HALF_LIFE
    if corrected_to is None:
        decay = (np.exp(-rate * START) - np.exp(-rate * (START + DURATION))) / (rate * DURATION)
    else:
        decay = np.exp(-rate * (corrected_to - injection))
    study.add_sidecar(
        Units=unit,
        TracerRadionuclide=nuclide,
        InjectionStart=injection,
        ScanStart=injection,
        FrameTimesStart=(START + injection).tolist(),
        ImageDecayCorrected=corrected_to is not None,
        ImageDecayCorrectionTime=corrected_to or 0,
        ScaleFactor=[4e-7] * len(START),
    )
    header = nib.Nifti1Header(endianness=dtype[0])
    header.set_data_dtype(dtype)
    image = nib.Nifti1Image(DATA * decay / UNITS[unit], helpers.AFFINE, header)
    image = image.as_reoriented(np.column_stack(orientation))
    nib.save(image, study.path(f"sub-01_pet{extension}"))

    renumbered = dict(zip(NAMES, indices, strict=True))
    labels = np.vectorize(lambda index: renumbered.get(index, 0))(helpers.label_image())
    labels = nib.Nifti1Image(labels.astype(np.float32), helpers.AFFINE)
    labels = labels.as_reoriented(np.column_stack(label_orientation))
    names = {renumbered[index]: name for index, name in NAMES.items()} | {999: "Not-There"}
    study.add_labels(labels=np.asarray(labels.dataobj), affine=labels.affine, names=names)

    blood = helpers.blood_table()
    blood["time"] += injection
    blood[["plasma_radioactivity", "whole_blood_radioactivity"]] *= (
        np.exp(rate * injection) / UNITS[blood_unit]
    )
    study.add_blood(table=blood, unit=blood_unit)

    study.fit(*OPTIONS)
    for found, expected in zip(results(study), clean, strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-4)
    stored = nib.load(study.output("*LSCLogan_meas-BPND_mimap.nii.gz"))
    assert stored.shape == image.shape[:3]
    np.testing.assert_allclose(stored.affine, image.affine)


def test_frames_before_injection_nan_outside_the_head_and_an_oblique_grid(clean, study):
    data = np.concatenate([np.zeros((*DATA.shape[:3], 2)), DATA], axis=3)
    data[helpers.label_image() == 0] = np.nan
    data[..., 2] *= 15 / 25  # this frame starts ten seconds early
    turn = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1, -0.15))
    start, duration = [0, 30, 60, *(START[1:] + 70)], [30, 30, 25, *DURATION[1:]]
    fields = {"InjectionStart": 70, "ImageDecayCorrectionTime": 70}
    study.add_image(
        data=data,
        affine=turn @ helpers.AFFINE,
        FrameTimesStart=start,
        FrameDuration=duration,
        **fields,
    )
    study.add_labels(affine=turn @ helpers.AFFINE)
    study.fit("--t-star", "20")
    np.testing.assert_allclose(1 + study.kinpar().BPND[clean[0].index], clean[0], rtol=1e-5)


def test_a_sidecar_inherited_from_the_root_and_an_image_that_is_a_link(clean, study):
    image = study.add_image(data=DATA)
    study.path("sub-01_pet.json").rename(study.raw / "pet.json")
    stored = study.folder / "annex" / "MD5E-s1--0.nii.gz"
    save(stored, "")
    image.replace(stored)
    image.symlink_to(stored)
    study.fit("--t-star", "20")
    np.testing.assert_allclose(1 + study.kinpar().BPND[clean[0].index], clean[0], rtol=1e-6)


def test_results_do_not_depend_on_the_thread_count(study):
    study.add_image(data=DATA)
    maps = []
    for count in (1, 3):
        study.out = study.folder / f"out{count}"
        assert study.run("--no-report", "--nprocs", count).code == 0
        maps.append({path.name: path.read_bytes() for path in study.out.rglob("*.nii.gz")})
    assert maps[0] == maps[1]
