import json
from functools import cache

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import ive

from bids_petquant.core.errors import DataError
from bids_petquant.core.threads import set_thread_count
from bids_petquant.imaging.masks import brain_mask, head_mask, mean_image
from bids_petquant.imaging.stc import FWHM_PER_SIGMA, gaussian_kernels, single_target_correction
from bids_petquant.imaging.vessels import find_vessels, stc_curve, tube, tube_curve
from bids_petquant.imaging.vessels.segments import Grid, Patch
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.simulation import simulate, small_design

FWHM = np.full(3, 5.0)


@cache
def scan(**fields):
    grid = {"shape": (64, 76, 56), "voxel_size": (3.0, 3.0, 3.0), "fwhm": 5.0, "noise": 0.06}
    return simulate(small_design("fdg", **(grid | {"seed": 11} | fields)))


def search(truth, data=None, fwhm=FWHM, **options):
    data = truth.image if data is None else data
    mean, size = mean_image(data, truth.frames.duration), truth.design.voxel_size
    masks = head_mask(mean, size), brain_mask(mean, size)
    return find_vessels(data, truth.affine, truth.frames, fwhm, *masks, **options)


def anchor(truth, data=None, fwhm=FWHM, **options):
    data = truth.image if data is None else data
    vessels = search(truth, data, fwhm, **options)
    # The simulated veins lose tracer to the brain, and the truth is arterial.
    return tube_curve(data, truth.affine, truth.frames, fwhm, vessels, blood_flow=0.5)


def area_ratio(truth, curve):
    blood = InputFunction(truth.blood.time, truth.blood.whole_blood).blood_means(truth.frames)
    return truth.frames.duration @ curve.mean / (truth.frames.duration @ blood)


@pytest.fixture(scope="module")
def curve():
    return anchor(scan())


def test_stc_reproduces_petpvc(real_data):
    image, mask, expected = (
        nib.load(real_data / "stc" / f"{name}.nii.gz") for name in ("input", "mask", "output")
    )
    kernels = []
    for size in image.header.get_zooms():  # ITK's discrete Gaussian, cut to seven taps
        taps = ive(np.arange(-3, 4), (5.9 / FWHM_PER_SIGMA / size) ** 2)
        kernels.append(taps / taps.sum())
    corrected = single_target_correction(image.get_fdata(), mask.get_fdata() > 0, kernels)
    np.testing.assert_allclose(corrected, expected.get_fdata(), atol=1e-3)


def test_stc_recovers_two_separate_targets():
    mask = np.zeros((60, 20, 20), bool)
    mask[8:12, 8:12] = mask[45:49, 8:12] = True
    image = ndimage.gaussian_filter(np.where(mask, 100.0, 20), 5 / FWHM_PER_SIGMA / 2)
    curve = stc_curve(image[..., None], np.diag([2, 2, 2, 1]), mask, FWHM)
    whole = single_target_correction(image, mask, gaussian_kernels(FWHM, np.full(3, 2.0)))
    assert curve.mean[0] == pytest.approx(100, rel=0.01)
    assert curve.mean[0] == pytest.approx(whole[mask].mean(), rel=1e-4)


class TestTube:
    grid = Grid(np.ones((30, 30, 30), bool), np.full(3, 2.0), np.array([4.0, 6.0, 5.0]))
    patch = Patch(np.full(3, 30.0), np.eye(3), np.mgrid[9:22, 9:22, 11:20].reshape(3, -1).T, grid)
    parameters = np.zeros(tube.N_PARAMETERS)
    parameters[[0, tube.CONCENTRATION, tube.HALO]] = np.log(2 * 4**2), np.log(2), 0.1
    parameters[tube.OUTLINE] = 0.1, -0.1, 0.15, 0.05

    def image(self, parameters):
        return tube.tube_image(self.patch, tube.along(self.patch), parameters)

    def test_its_image_is_a_blurred_drawing(self):
        from matplotlib.path import Path

        line, edge = np.arange(-300, 301) / 10, tube.outline(self.parameters, 200)[0]
        points = np.stack(np.meshgrid(line, line, indexing="ij"), axis=-1).reshape(-1, 2)
        drawn = Path(np.column_stack([edge.real, edge.imag])).contains_points(points)
        sigma = 10 * np.sqrt(self.grid.blur[:2])
        core, halo = (
            ndimage.gaussian_filter(2.0 * drawn.reshape(601, 601), width * sigma)
            for width in (1, tube.HALO_WIDTH)
        )
        at = tuple(np.rint(300 + 10 * self.patch.position[:, :2]).astype(int).T)
        expected = (0.9 * core + 0.1 * halo)[at]
        np.testing.assert_allclose(self.image(self.parameters)[0], expected, atol=3e-3)

    def test_its_jacobian_is_that_of_its_image(self):
        jacobian = self.image(self.parameters)[1]
        for column, step in zip(jacobian.T, 0.01 * np.eye(tube.N_PARAMETERS), strict=True):
            change = self.image(self.parameters + step)[0] - self.image(self.parameters - step)[0]
            np.testing.assert_allclose(column, change / 0.02, atol=0.01)


def test_the_cluster_is_blood_in_a_noisy_scan():
    truth = scan(noise=0.12, end_slice_noise=4, positive_noise=True)
    assert truth.vessel_fraction[search(truth).mask].mean() > 0.5


def test_the_tubes_give_the_blood_within_their_error(curve):
    assert area_ratio(scan(), curve) == pytest.approx(1, abs=0.08)
    assert abs(area_ratio(scan(), curve) - 1) < 2 * curve.info["AreaRelativeError"] < 0.2
    assert "Warnings" not in json.loads(json.dumps(curve.info))


def test_a_wrong_fwhm_is_put_right_and_reported():
    found = anchor(scan(), fwhm=FWHM * 0.7)
    np.testing.assert_allclose(found.info["FittedFWHM"], FWHM, rtol=0.1)
    assert area_ratio(scan(), found) == pytest.approx(1, abs=0.1)
    assert "--psf-fwhm" in found.info["Warnings"][0]


def test_unit_seed_and_threads_do_not_matter(curve):
    set_thread_count(3)
    try:
        other = anchor(scan(), scan().image / np.float32(1000), seed=5)
    finally:
        set_thread_count(None)
    np.testing.assert_allclose(1000 * other.mean, curve.mean, atol=1e-3 * curve.mean.max())


def test_a_mask_of_some_vessels_replaces_the_search():
    truth = scan()
    mask = truth.vessel_fraction > 0.5
    mask[:, 30:] = False
    np.testing.assert_array_equal(search(truth, mask=mask).mask, mask)
    assert area_ratio(truth, anchor(truth, mask=mask)) == pytest.approx(1, abs=0.1)


def test_a_mask_that_holds_no_vessel_is_refused():
    mask = np.zeros(scan().labels.shape, bool)
    with pytest.raises(DataError, match="holds no voxel"):
        search(scan(), mask=mask)
    mask[18:26, 30:50, 30:38] = True
    with pytest.raises(DataError, match="--vessel-mask"):
        anchor(scan(), mask=mask)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_head_without_vessels_is_refused(noise):
    with pytest.raises(DataError, match=r"no coherent vessel.*--vessel-mask"):
        search(simulate(small_design("fdg", vessels=False, noise=noise)))


def test_an_image_masked_to_the_brain_is_refused():
    with pytest.raises(DataError, match="masked to the brain, which"):
        search(scan(), scan().image * scan().brain[..., None])
