import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage, stats

from bids_petquant.simulation import Design
from bids_petquant.simulation.anatomy import ORIGIN, SHAPE
from bids_petquant.simulation.scanner import Scanner
from bids_petquant.simulation.vessels import ARTERY, Tube, Vessels, fill_tube

EMPTY = np.zeros(SHAPE, np.uint16)
NO_VESSELS = Vessels(np.empty((0, 3)), np.empty(0), np.empty(0, np.int64))


class Unvaried:
    """In place of a random stream, to keep a tube's calibre even."""

    def normal(self, mean, sd, size):
        return np.zeros(size)

    def uniform(self, low, high, size):
        return np.full(size, np.pi / 2)


def scan_points(design, points, volumes):
    scanner = Scanner(design, np.eye(4))
    vessels = Vessels(np.array(points, float), np.array(volumes), np.zeros(len(points), np.int64))
    return scanner, scanner.image(scanner.place(EMPTY, vessels, np.eye(4)), np.zeros(1), np.ones(1))


def width(profile, spacing):
    peak, half = profile.argmax(), profile.max() / 2
    sides = (profile[peak:], profile[peak::-1])
    ends = [np.argmax(side < half) for side in sides]
    crossings = [n - (half - s[n]) / (s[n - 1] - s[n]) for s, n in zip(sides, ends, strict=True)]
    return sum(crossings) * spacing


@pytest.mark.parametrize(("fwhm", "voxel", "diameter"), [(2.5, 1.5, 4), (5, 2, 5), (6, 4, 8)])
def test_a_cylinder_between_voxels_has_its_closed_form(fwhm, voxel, diameter):
    line = np.array([[0.3, -0.7, -40], [0.3, -0.7, 40]])
    cloud = fill_tube(line, Tube(line, (diameter, diameter), ARTERY), Unvaried())
    design = Design(shape=(16, 16, 5), voxel_size=(voxel,) * 3, fwhm=fwhm)
    scanner, image = scan_points(design, *cloud)

    within = (np.arange(9) - 4) * voxel / 9
    x, y = ((centres[:, None] + within).ravel() for centres in scanner.centres[:2])
    variance = (fwhm / 2.35482) ** 2
    off_axis = (x[:, None] - 0.3) ** 2 + (y + 0.7) ** 2
    exact = stats.ncx2.cdf(diameter**2 / 4 / variance, 2, off_axis / variance)
    exact = exact.reshape(16, 9, 16, 9).mean(axis=(1, 3))
    np.testing.assert_allclose(image[..., 2], exact, atol=0.01 * exact.max())


def test_a_bent_flattened_triangular_tube_keeps_its_volume():
    angle = np.linspace(0, np.pi, 200)
    line = 30 * np.stack([0 * angle, np.cos(angle), np.sin(angle)], axis=1)
    _, volumes = fill_tube(line, Tube(line, (8, 8), ARTERY, 1, 1.5), Unvaried())
    assert volumes.sum() == pytest.approx(np.pi * 16 * 30 * np.pi, rel=0.015)


@pytest.mark.parametrize("shape", [{}, {"tails": 0.2}, {"ringing": 0.5}])
def test_every_blur_has_the_stated_width_and_keeps_counts(shape):
    design = Design(shape=(71, 71, 71), voxel_size=(0.8, 0.8, 0.8), fwhm=(5, 6, 7), **shape)
    _, image = scan_points(design, [[0, 0, 0]], [1.0])
    widths = [width(p, 0.8) for p in (image[:, 35, 35], image[35, :, 35], image[35, 35])]
    np.testing.assert_allclose(widths, design.fwhm, rtol=0.015)
    assert image.sum() * 0.8**3 == pytest.approx(1, rel=2e-3)
    assert (image.min() < -0.005 * image.max()) == ("ringing" in shape)


def test_blur_grows_away_from_the_axis():
    design = Design(shape=(201, 31, 31), voxel_size=(1, 1, 1), blur_growth=0.3)
    _, image = scan_points(design, [[0, 0, 0], [80, 0, 0]], [1.0, 1.0])
    ratio = width(image[150:, 15, 15], 1) / width(image[:150, 15, 15], 1)
    assert ratio == pytest.approx(1 + 0.3 * 0.8**2, rel=0.01)


def test_a_shift_of_a_fifth_of_a_millimetre_moves_the_tissue():
    codes = EMPTY.copy()
    codes[tuple(slice(-o - 15, -o + 16) for o in ORIGIN)] = 1
    scanner, shift = Scanner(Design(shape=(32, 32, 32)), np.eye(4)), [0.2, -0.3, 0.1]
    head = scanner.place(codes, NO_VESSELS, from_matvec(np.eye(3), shift))
    image = scanner.image(head, np.arange(2.0), np.zeros(1))
    centre = scanner.affine @ [*ndimage.center_of_mass(image), 1]
    np.testing.assert_allclose(centre[:3], shift, atol=0.03)
    assert image.sum() * scanner.voxel.prod() == pytest.approx(31**3, rel=3e-3)


@pytest.mark.parametrize("positive", [False, True])
def test_noise_follows_activity_duration_decay_and_slice(positive):
    design = Design(
        shape=(90, 90, 41), durations=(60, 600, 600), end_slice_noise=3, positive_noise=positive
    )
    levels = np.array([400, 100, 100], np.float32)
    image = np.asfortranarray(np.ones((*design.shape, 1), np.float32) * levels)
    middle = np.zeros(design.shape, bool)
    middle[..., 10:31] = True
    Scanner(design, np.eye(4)).add_noise(image, middle)

    variance = levels / design.frames.duration * 2 ** (design.frames.mid / 20.36)
    np.testing.assert_allclose(
        image[middle].std(0), 10 * np.sqrt(variance / variance[2]), rtol=0.03
    )
    np.testing.assert_allclose(image[middle].mean(0), levels, rtol=0.01)
    assert image[:, :, [0, -1], 2].std() == pytest.approx(30, rel=0.07)
    assert (image.min() >= 0) == positive
    noise = image[..., 10:31, 2]
    neighbours = np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]
    assert neighbours == pytest.approx(np.exp(-((2 / (2 * 0.7 * 5 / 2.35482)) ** 2)), abs=0.03)
