import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_petquant.core.anatomy import members
from bids_petquant.core.errors import DataError
from bids_petquant.core.threads import set_thread_count, thread_count
from bids_petquant.dataset.atlas import default_atlas_files, load_atlas
from bids_petquant.dataset.images import read_volume
from bids_petquant.dataset.labels import read_names
from bids_petquant.imaging.registration import (
    register_pet_to_t1w,
    register_pet_to_template,
    register_t1w_to_template,
    registration_image,
)
from bids_petquant.imaging.registration.filters import smooth
from bids_petquant.imaging.registration.relabel import relabel
from bids_petquant.imaging.resample import Volume, move_points, resample_labels
from bids_petquant.kinetics.frames import Frames
from bids_petquant.simulation import simulate, small_design
from bids_petquant.simulation.anatomy import ORIGIN, template_anatomy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EVERY_THIRD = np.s_[::3, ::3, ::3]
REGIONS = ("cerebral-cortex", "cerebellar-cortex", "thalamus", "white-matter")


@pytest.fixture(scope="module")
def atlas():
    anatomy, affine = template_anatomy(), from_matvec(np.eye(3), ORIGIN)
    template = smooth(Volume(anatomy.t1w, affine), 1.0, 3.0)
    labels = Volume(anatomy.indices[anatomy.codes], affine)
    return template, Volume(resample_labels(labels, template.grid), template.affine)


def person(seed, **fields):
    faults = {"t1w_bias": 0.5, "t1w_offset": (60, 30), "defaced": True, "t1w_voxel_size": 2}
    shape = {"warp": 3.5, "head_size": 0.9, "pose": (5, 15)}
    scan = simulate(small_design(seed=seed, t1w=True, **faults | shape | fields))
    t1w, labels = (Volume(data, scan.t1w.affine) for data in (scan.t1w.image, scan.t1w.labels))
    return scan, registration_image(scan.image, scan.affine, scan.frames), t1w, labels


@pytest.fixture(scope="module")
def subject():
    return person(21, tracer="raclopride")


def dice(one, other, region):
    names = template_anatomy().names
    indices = np.array(list(names))[members(region, list(names.values()))]
    a, b = np.isin(one, indices), np.isin(other, indices)
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def moved(image, degrees, shift=(0, 0, 0)):
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return Volume(image.data, from_matvec(turn, shift) @ image.affine)


def error(scan, chain):
    """The root mean square mm by which `chain` moves the brain's voxels."""
    points = move_points(np.argwhere(scan.brain).T, (scan.affine,))
    return np.sqrt(np.mean(np.sum((move_points(points, chain) - points) ** 2, axis=0)))


def test_t1w_to_template_in_both_directions_and_on_any_threads(atlas, subject):
    scan, _, t1w, truth = subject
    t1w = Volume(t1w.data**1.5 * 1e-4, t1w.affine)
    found = register_t1w_to_template(t1w, *atlas)
    labels = resample_labels(found.labels, t1w.grid, found.backward)
    assert min(dice(labels, truth.data, region) for region in REGIONS) > 0.8
    assert error(scan, (np.linalg.inv(scan.t1w.to_pet), *found.backward, *found.forward,
                        scan.t1w.to_pet)) < 0.2  # fmt: skip
    threads = thread_count()
    set_thread_count(3 if threads == 1 else 1)
    try:
        again = register_t1w_to_template(t1w, *atlas)
    finally:
        set_thread_count(threads)
    assert np.array_equal(again.backward[1].data, found.backward[1].data)
    assert np.array_equal(again.labels.data, found.labels.data)


@pytest.mark.parametrize("fault", ["few labels", "cut PET and no skull"])
def test_pet_to_t1w(subject, fault):
    scan, pet, t1w, labels = subject
    if fault == "few labels":
        labels = Volume(np.isin(labels.data, [12, 51]), labels.affine)
    else:
        pet = pet.cropped(np.s_[:, :, 18:])
        t1w = Volume(t1w.data * ndimage.binary_dilation(labels.data), t1w.affine)
    found = register_pet_to_t1w(pet, t1w, labels)
    assert error(scan, (*found.backward, scan.t1w.to_pet)) < 1
    assert error(scan, found.backward + found.forward) < 1e-3


def test_pet_straight_to_the_template(atlas, subject):
    scan, pet, *_ = subject
    pet = moved(pet, (25, -15, 10), (200, -90, 700))
    labels = resample_labels(atlas[1], pet.grid, register_pet_to_template(pet, *atlas).backward)
    assert min(dice(labels, scan.labels, r) for r in ("striatum", *REGIONS[:3])) > 0.75


@pytest.mark.parametrize("fault", ["noise", "contrast", "neck", "upside down", "metres", "blank"])
def test_a_t1w_that_cannot_be_registered_is_refused(atlas, subject, fault):
    t1w = subject[2]
    noise = ndimage.gaussian_filter(np.random.default_rng(0).random(t1w.data.shape), 2)
    image = {
        "noise": Volume(noise, t1w.affine),
        "contrast": Volume((t1w.data.max() - t1w.data) * (t1w.data > 20), t1w.affine),
        "neck": t1w.cropped(np.s_[:, :, :35]),
        "upside down": moved(t1w, (0, 180, 0)),
        "metres": Volume(t1w.data, np.diag([1e-3, 1e-3, 1e-3, 1]) @ t1w.affine),
        "blank": Volume(0 * t1w.data, t1w.affine),
    }[fault]
    with pytest.raises(DataError, match=r"T1w.*; check"):
        register_t1w_to_template(image, *atlas)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("noise", "failed"),
        ("back to front", "degrees from where the header says"),
        ("mirrored", "left and right swapped"),
        ("another person", "differ in shape|left and right swapped"),
    ],
)
def test_a_pet_that_is_not_this_head_is_refused(subject, fault, message):
    _, pet, t1w, labels = subject
    image = {
        "noise": lambda: Volume(np.random.default_rng(0).random(pet.data.shape), pet.affine),
        "back to front": lambda: moved(pet, (0, 0, 180)),
        "mirrored": lambda: Volume(pet.data[::-1], pet.affine),
        "another person": lambda: person(22, tracer="fdg")[1],
    }[fault]()
    with pytest.raises(DataError, match=message):
        register_pet_to_t1w(image, t1w, labels)


def test_a_ball_is_not_taken_for_a_brain(atlas, subject):
    pet = subject[1]
    ball = np.linalg.norm(pet.grid.points(), axis=0) < 75
    noisy = ndimage.gaussian_filter(ball + np.random.default_rng(0).random(ball.shape) / 5, 0.7)
    with pytest.raises(DataError, match="PET to the template failed"):
        register_pet_to_template(Volume(noisy, pet.affine), *atlas)


def test_relabelling_moves_a_border_to_where_it_is_seen_and_no_further_than_its_reach():
    depth = np.indices((30, 4, 4))[0]
    labels, brightness = np.digitize(depth, [8, 12]), np.array([30.0, 100, 140])
    truth = np.digitize(depth, [10, 13])
    subject = brightness[truth] + np.random.default_rng(0).normal(0, 3, depth.shape)
    subject[22] = 100  # a lesion, deep in white matter
    found = relabel(Volume(brightness[labels], np.eye(4)), labels, subject, depth > 4)
    assert np.array_equal(found, truth)


def test_the_image_to_register_skips_the_first_pass_and_favours_early_frames():
    frames = Frames([0, 1, 21], [1, 20, 20])
    data = np.eye(3, dtype=np.float32).reshape(3, 1, 1, 3)
    weights = registration_image(data, np.eye(4), frames).data.ravel()
    assert weights == pytest.approx([0, 2 / 3, 1 / 3])
    assert registration_image(data[..., :1], np.eye(4), frames[:1]).data.max() == 1


def test_real_fdg_turned_and_shifted_gets_labels_that_fit(real_data, monkeypatch):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(real_data / "templateflow"))
    files = default_atlas_files()
    atlas = load_atlas(files, read_names(files.table))
    fdg = read_volume(real_data / "fdg-template" / "TEMPLATE_FDGPET_100.nii.gz")
    turned = moved(fdg, (-30, 15, 20), (40, -60, 25))
    found = register_pet_to_template(turned, atlas.template, atlas.labels)
    labels = resample_labels(atlas.labels, turned.grid, found.backward)
    as_published = resample_labels(atlas.labels, fdg.grid)  # the image is in an older MNI space

    def where(image, region):
        return np.isin(image, np.array(list(atlas.names))[members(region, [*atlas.names.values()])])

    for region in ("Left Putamen", "Right Thalamus", "cerebellar-cortex", "frontal-cortex"):
        here, there = (np.argwhere(where(x, region)).mean(axis=0) for x in (labels, as_published))
        assert 2 * np.linalg.norm(here - there) < 5
    order = ("putamen", "cerebral-cortex", "white-matter", "Lateral Ventricle")
    uptake = [fdg.data[where(labels, region)].mean() for region in order]
    assert uptake == sorted(uptake, reverse=True)
