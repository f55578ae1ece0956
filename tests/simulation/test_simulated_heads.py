from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from bids_petquant.core.anatomy import MERGED, STARE_REGIONS, members
from bids_petquant.core.errors import UsageError
from bids_petquant.simulation import Design, fdg_cohort, load_anatomy, simulate, small_design
from bids_petquant.simulation.anatomy import ORIGIN, template_anatomy
from bids_petquant.simulation.subject import Warp

FEW_FRAMES = (60, 540, 1200, 1800)


def centroid(weights, affine):
    return apply_affine(affine, ndimage.center_of_mass(weights))


def test_every_label_exists_and_lies_on_its_side():
    anatomy = template_anatomy()
    labels = anatomy.indices[anatomy.codes]
    assert set(np.unique(labels)) == {0, *anatomy.names}
    on_right = {anatomy.names[index] for index in np.unique(labels[99:])[1:]}
    assert on_right == {n for n in anatomy.names.values() if not n.startswith(("Left", "ctx-lh"))}


@pytest.mark.parametrize("region", sorted({*STARE_REGIONS, *MERGED}))
def test_anatomical_names_resolve(region):
    assert members(region, list(template_anatomy().names.values()))


def test_regions_hold_their_true_curves_away_from_their_edges():
    scan = simulate(Design("fdg", shape=(90, 100, 40), fwhm=2.5, noise=0, vessels=False))
    for index in (2, 10, 41, 51):
        core = ndimage.binary_erosion(scan.labels == index, iterations=2)
        truth = scan.curves[list(scan.names).index(index)]
        np.testing.assert_allclose(np.median(scan.image[core], axis=0), truth, rtol=5e-3, atol=1)
    assert not scan.vessel_fraction.any()
    assert scan.true_map("Ki")[scan.labels == 10][0] == scan.parameters["Ki"][
        list(scan.names).index(10)
    ].astype(np.float32)


def test_arteries_hold_whole_blood_and_fill_before_veins():
    design = Design("fdg", shape=(90, 140, 50), voxel_size=(1.3,) * 3, centre=(0, -18, -75), fwhm=2)
    scan = simulate(replace(design, durations=(5,) * 24, noise=0))
    arterial = np.percentile(scan.image[scan.artery_fraction > 0.9], 98, axis=0)
    venous = scan.image[scan.vessel_fraction - scan.artery_fraction > 0.9].mean(axis=0)
    truth = np.interp(scan.frames.mid, scan.blood.time, scan.blood.whole_blood)
    np.testing.assert_allclose(arterial, truth, atol=0.04 * truth.max())
    assert venous.argmax() >= arterial.argmax() + 2


def test_a_seed_repeats_and_noise_is_at_its_stated_level():
    design = small_design(noise=0.2, seed=5)
    scan = simulate(design, noise_free=True)
    assert scan.image.flags.f_contiguous and scan.image.dtype == np.float32
    np.testing.assert_array_equal(scan.image, simulate(design).image)
    np.testing.assert_array_equal(scan.noise_free, simulate(replace(design, noise=0)).image)
    late = scan.frames.mid >= 35
    clean = scan.noise_free[scan.grey][:, late]
    assert (scan.image[scan.grey][:, late] - clean).std() / clean.mean() == pytest.approx(0.2, 0.02)
    other = simulate(replace(design, seed=6))
    assert np.abs(other.vessel_fraction - scan.vessel_fraction).max() > 0.5


def test_the_head_moves_as_the_transforms_say():
    design = small_design("fdg", shape=(60, 66, 66), durations=FEW_FRAMES, noise=0, scalp_uptake=0)
    design = replace(design, pose=(5, 8), centre=(0, -18, -15))
    still, moving = simulate(design), simulate(replace(design, motion=(10, 5)))
    np.testing.assert_array_equal(still.labels, moving.labels)
    first = still.image[..., 0]
    np.testing.assert_allclose(moving.image[..., 0], first, atol=1e-3 * first.max())
    for index in (2, 3):
        floor = 0.1 * still.image[..., index].max()  # the neck runs out of the field of view
        before, after = (
            centroid(np.maximum(s.image[..., index] - floor, 0), s.affine) for s in (still, moving)
        )
        assert np.linalg.norm(after - before) > 3
        np.testing.assert_allclose(apply_affine(moving.motion[index], before), after, atol=0.1)
    turns = np.degrees(np.arccos((np.trace(moving.motion[1:, :3, :3], 0, 1, 2) - 1) / 2))
    assert turns.max() == pytest.approx(5)


def test_vessels_and_tissue_follow_one_warp():
    anatomy, warp = template_anatomy(), Warp(Design(warp=3, head_size=0.92, seed=2))
    head, grid = warp.apply(anatomy), from_matvec(np.eye(3), ORIGIN)
    for index in (12, 54):
        code = list(anatomy.indices).index(index)
        expected = warp.to_subject(np.argwhere(anatomy.codes == code) + ORIGIN).mean(axis=0)
        np.testing.assert_allclose(centroid(head.codes == code, grid), expected, atol=0.4)


def test_the_t1w_lies_where_its_transform_says():
    design = small_design(durations=FEW_FRAMES, pose=(4, 9), t1w=True, t1w_voxel_size=2)
    scan = simulate(replace(design, t1w_offset=(40, 15), defaced=True, atrophy=0.8))
    t1w = scan.t1w
    assert np.linalg.norm(t1w.to_pet[:3, 3]) == pytest.approx(40)
    for index in (2, 47):
        there = centroid(t1w.labels == index, t1w.to_pet @ t1w.affine)
        np.testing.assert_allclose(there, centroid(scan.labels == index, scan.affine), atol=1)
    assert t1w.image[t1w.labels == 2].mean() > 1.1 * t1w.image[t1w.labels == 1028].mean()
    assert (t1w.image[t1w.labels > 0] > 0).all() and not t1w.image[49, 105, 40]
    assert (t1w.labels == 1028).sum() < 0.9 * (
        template_anatomy().indices[template_anatomy().codes] == 1028
    ).sum() / 8


def test_spots_differ_from_their_cortex_and_texture_keeps_the_mean():
    design = Design(shape=(80, 96, 63), durations=FEW_FRAMES, noise=0, lesions=True)
    even, uneven = simulate(design), simulate(replace(design, heterogeneity=0.1))
    for index, holds in ((9001, np.greater), (9002, np.less)):
        spot = even.labels == index
        assert spot.sum() * 9.6 == pytest.approx(np.pi / 6 * 10**3, rel=0.15)
        around = ndimage.binary_dilation(spot, iterations=3) & even.grey & ~spot
        assert holds(even.image[spot, -1].mean(), even.image[around, -1].mean())
    before, after = even.image[even.grey, -1], uneven.image[even.grey, -1]
    assert after.mean() == pytest.approx(before.mean(), rel=0.005)
    assert (after / before).std() == pytest.approx(0.085, abs=0.025)


def test_another_atlas_gets_white_matter_and_keeps_its_labels(tmp_path):
    template = template_anatomy()
    labels = template.indices[template.codes][::-2, ::2, 58::2]
    affine = from_matvec(np.diag([-2, 2, 2]), [98, -134, -72])
    nib.save(nib.Nifti1Image(template.t1w[::-2, ::2, 58::2] / 3, affine), tmp_path / "t1w.nii")
    nib.save(nib.Nifti1Image(labels, affine), tmp_path / "labels.nii")
    names = {index: name for index, name in template.names.items() if index not in (2, 41)}
    anatomy = load_anatomy(tmp_path / "t1w.nii", tmp_path / "labels.nii", names)

    design = small_design(durations=FEW_FRAMES)
    ours, theirs = simulate(design), simulate(replace(design, anatomy=anatomy))
    added = max(theirs.names)
    assert theirs.names[added] == "Cerebral White Matter"
    for first, second in (((2, 41), added), (8, 8)):
        a, b = np.isin(ours.labels, first), theirs.labels == second
        assert 2 * (a & b).sum() / (a.sum() + b.sum()) > 0.85


def test_the_cohort_spans_its_ranges_and_can_be_made_ideal():
    hard, ideal = fdg_cohort(60, 1), fdg_cohort(60, 1, ideal_blur=True)
    assert hard[:5] == fdg_cohort(5, 1)
    assert not {d.seed for d in hard} & {d.seed for d in fdg_cohort(60, 2)}
    errors = np.array([np.divide(d.psf_fwhm, d.fwhm) - 1 for d in hard])
    assert 0.09 < np.abs(errors).max() <= 0.1
    widths = [d.fwhm[0] for d in hard]
    assert 2.5 <= min(widths) < 3 and 6.5 < max(widths) <= 7
    for difficult, easy in zip(hard, ideal, strict=True):
        assert (easy.seed, easy.psf_fwhm) == (difficult.seed, difficult.fwhm)
        assert easy.tails == easy.ringing == easy.blur_growth == 0
    given = ([0, 1, 60], [0, 9, 1])
    assert [d.plasma for d in fdg_cohort(3, plasmas=[given])] == [None, given, None]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tracer": "water"}, "choose from carfentanil"),
        ({"fwhm": (5, 5, 0)}, "fwhm must be above zero"),
        ({"noise": float("nan")}, "noise must be zero or more"),
        ({"atrophy": 2}, "atrophy must be from 0 to 1"),
        ({"centre": (0, 0, 400)}, "no grey matter"),
        ({"durations": (2, 2)}, "before the tracer arrives"),
    ],
)
def test_an_impossible_design_is_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        simulate(small_design(**fields))
