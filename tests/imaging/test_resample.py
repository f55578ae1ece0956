import pickle

import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_petquant.core.errors import DataError, MissingInputError
from bids_petquant.imaging.interpolation import cubic, linear
from bids_petquant.imaging.itk import load_itk_transform
from bids_petquant.imaging.resample import (
    Grid,
    Volume,
    invert,
    move_points,
    resample_labels,
    resample_map,
)

TURN = from_matvec(Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix(), [1.5, -2, 0.7])
LPS = np.array([-1, -1, 1])


def grid(size, count):
    """A cube about the origin."""
    return Grid((count,) * 3, from_matvec(np.eye(3) * size, [-size * (count - 1) / 2] * 3))


def test_linear_agrees_with_scipy():
    random = np.random.default_rng(0)
    data = np.asfortranarray(random.random((9, 12, 7), np.float32))
    points = move_points(np.indices(data.shape), (TURN,))
    expected = ndimage.map_coordinates(data, points, order=1, mode="nearest")
    assert linear(data, TURN, np.indices(data.shape)) == pytest.approx(expected, abs=1e-5)


def test_cubic_keeps_samples_and_is_exact_for_a_cubic():
    noise = np.random.default_rng(0).random((9, 1, 7))
    assert cubic(noise, np.eye(4)) == pytest.approx(noise, abs=1e-5)

    def polynomial(voxels):
        x, y, z = voxels / 20 - 1
        return x**3 - x * y + 2 * y * z**2

    voxels, middle = np.indices((40, 42, 44)), np.s_[16:24, 16:24, 16:24]
    expected = polynomial(move_points(voxels, (TURN,)))
    assert cubic(polynomial(voxels), TURN)[middle] == pytest.approx(expected[middle], abs=1e-4)


def test_a_linear_map_survives_a_chain_with_a_field():
    source, target = grid(2, 30), grid(1.5, 14)
    field = Volume(np.moveaxis(0.1 * source.points()[::-1], 0, -1), source.affine)
    image = Volume(np.tensordot([1, 2, 3], source.points(), 1), source.affine)
    chain = pickle.loads(pickle.dumps((TURN, field)))
    turned = np.tensordot(TURN[:3, :3], target.points(), 1) + TURN[:3, 3, None, None, None]
    expected = np.tensordot([1, 2, 3], turned + 0.1 * turned[::-1], 1)
    assert resample_map(image, target, chain) == pytest.approx(expected, abs=1e-3)


def test_nan_neither_spreads_nor_darkens_and_outside_is_nan():
    data = np.full((20, 20, 20), 7.0)
    data[8:12, 8:12, 8:12] = np.nan
    target = grid(1, 50)
    found = resample_map(Volume(data, grid(2, 20).affine), target, (TURN,))
    assert found[np.isfinite(found)] == pytest.approx(7)
    reach = np.abs(move_points(target.points(), (TURN,))).max(axis=0)
    assert np.isnan(found[reach > 20.01]).all()
    assert np.isnan(found[reach < 19.99]).sum() == pytest.approx(8**3, rel=0.1)


def test_fine_labels_go_by_majority_not_by_the_centre():
    labels = np.full((30, 30, 30), 5, np.int16)
    labels[1::3] = 9  # every centre of the coarse grid lies on one of these sheets
    found = resample_labels(Volume(labels, grid(1, 30).affine), grid(3, 10))
    assert found.dtype == np.int16
    assert (found == 5).all()


@pytest.mark.parametrize("size", [0.7, 2, 3.1])
def test_labels_keep_their_volume_and_place(size):
    source, target = grid(1, 50), grid(size, int(56 / size))
    labels = 1000 * (np.linalg.norm(source.points(), axis=0) < 20)
    found = resample_labels(Volume(labels, source.affine), target, (TURN,))
    assert set(np.unique(found)) == {0, 1000}
    assert np.count_nonzero(found) * size**3 == pytest.approx(np.count_nonzero(labels), rel=0.02)
    centre = target.points()[:, found > 0].mean(axis=1)
    assert move_points(centre, (TURN,)) == pytest.approx(0, abs=0.15)


def test_tied_votes_favour_neither_label():
    labels = np.indices((40, 40, 40))[0] % 2 + 1
    found = resample_labels(Volume(labels, grid(1, 40).affine), grid(2, 20))
    assert np.mean(found == 1) == pytest.approx(0.5, abs=0.01)


def test_cropping_keeps_places_and_only_matrices_invert():
    whole = Volume(np.zeros((8, 9, 10)), TURN)
    box = np.s_[2:7, ::2, 8:1:-3]
    assert whole.cropped(box).grid.points() == pytest.approx(whole.grid.points()[:, *box], abs=1e-5)
    chain, point = (TURN, np.diag([2, 1, 3, 1])), np.array([1.0, 2, 3])
    assert move_points(point, chain + invert(chain)) == pytest.approx(point)
    with pytest.raises(ValueError, match="cannot be inverted"):
        invert((whole,))


def itk_affine():
    return sitk.AffineTransform((TURN[:3, :3] * [1.1, 0.9, 1]).ravel(), (3, -4, 5), (10, 20, -7))


def itk_composite():
    field = sitk.GetImageFromArray(np.random.default_rng(1).normal(size=(12, 14, 16, 3)), True)
    field.SetSpacing((8, 9, 10))
    field.SetOrigin((60, 60, -55))
    field.SetDirection((np.diag(LPS) @ Rotation.from_rotvec([0, 0.1, 0]).as_matrix()).ravel())
    return sitk.CompositeTransform([itk_affine(), sitk.DisplacementFieldTransform(field)])


@pytest.mark.parametrize(
    ("make", "extension"),
    [
        (itk_affine, "txt"),
        (itk_affine, "mat"),
        (lambda: sitk.Euler3DTransform((1, 2, 3), 0.1, 0.2, -0.3, (4, 5, 6)), "txt"),
        (itk_composite, "h5"),
    ],
)
def test_itk_files_move_points_as_itk_does(tmp_path, make, extension):
    path, transform = tmp_path / f"sub-01 é_xfm.{extension}", make()
    sitk.WriteTransform(transform, str(path))
    points = np.random.default_rng(2).uniform(-30, 30, (20, 3))
    expected = [transform.TransformPoint(point) * LPS for point in points * LPS]
    found = move_points(points.T, load_itk_transform(path)).T
    assert found == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("kind", ["AffineTransform_float", "MatrixOffsetTransformBase_double"])
def test_the_text_that_other_tools_write(tmp_path, kind):
    path = tmp_path / "xfm.txt"
    path.write_text(
        f"#Insight Transform File V1.0\n#Transform 0\nTransform: {kind}_3_3\n"
        "Parameters: 1 0 0 0 1 0 0 0 1 1 2 3\nFixedParameters: 0 0 0\n"
    )
    assert move_points(np.zeros(3), load_itk_transform(path)) == pytest.approx([-1, -2, 3])


def test_unusable_transform_files(tmp_path, capfd):
    with pytest.raises(MissingInputError, match="missing"):
        load_itk_transform(tmp_path / "absent.txt")
    for name, text in (("empty.txt", ""), ("empty.h5", ""), ("page.h5", "<html>")):
        (tmp_path / name).write_text(text)
        with pytest.raises(DataError, match="not a readable ITK transform"):
            load_itk_transform(tmp_path / name)
    assert not capfd.readouterr().err
    sitk.WriteTransform(sitk.BSplineTransform(3), str(tmp_path / "spline.txt"))
    with pytest.raises(DataError, match="BSpline"):
        load_itk_transform(tmp_path / "spline.txt")
