from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bids_petquant.core.threads import set_thread_count, thread_count
from bids_petquant.imaging.motion import Motion, apply_motion, estimate_motion
from bids_petquant.imaging.motion.pooling import pool_poses
from bids_petquant.imaging.resample import Grid, move_points
from bids_petquant.simulation import simulate, small_design

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def moving():
    return simulate(small_design("carfentanil", seed=11, motion=(10, 5), noise=0.1))


@pytest.fixture(scope="module")
def still():
    return simulate(small_design("fdg", seed=12, noise=0.1))


def residuals(scan, true, found):
    """The mm by which each corrected frame's brain lies from the median frame's."""
    brain = move_points(np.argwhere(scan.brain).T, (scan.affine,))
    places = np.array([move_points(brain, (m,)) for m in np.linalg.inv(found) @ true])
    return np.sqrt(((places - np.median(places, axis=0)) ** 2).sum(axis=1).mean(axis=1))


def test_motion_is_found_whatever_the_scale_and_threads(moving):
    motion = estimate_motion(moving.image, moving.affine, moving.frames)
    late = moving.frames.mid > 5
    assert np.median(residuals(moving, moving.motion, np.eye(4))[late]) > 2
    assert np.median(residuals(moving, moving.motion, motion.matrices)[late]) < 0.5
    assert residuals(moving, moving.motion, motion.matrices).max() < 1.5
    assert not motion.moved.all()
    assert motion.estimated[late].all()
    assert not motion.estimated[0]
    threads = thread_count()
    set_thread_count(3 if threads == 1 else 1)
    try:
        again = estimate_motion(moving.image, moving.affine, moving.frames)
    finally:
        set_thread_count(threads)
    assert np.array_equal(again.matrices, motion.matrices)
    scaled = estimate_motion(moving.image * 1e-6, moving.affine, moving.frames)
    assert scaled.matrices == pytest.approx(motion.matrices, abs=1e-3)


def test_a_still_head_is_left_bit_for_bit(still):
    motion = estimate_motion(still.image, still.affine, still.frames)
    out = np.empty_like(still.image)
    apply_motion(still.image, still.affine, motion, out)
    assert motion.estimated[still.frames.mid > 5].all()
    assert np.array_equal(out, still.image)


def test_a_head_put_back_far_away_and_an_empty_frame(still):
    true = np.tile(np.eye(4), (len(still.frames), 1, 1))
    true[-4:] = from_matvec(Rotation.from_rotvec([0.1, 0, 0.5]).as_matrix(), [22, -12, 14])
    data = still.image.copy(order="F")
    apply_motion(data, still.affine, Motion(np.linalg.inv(true), None, None), data)
    data[..., 15] = 0
    motion = estimate_motion(data, still.affine, still.frames)
    assert residuals(still, true, motion.matrices).max() < 1
    assert not motion.estimated[15]


@pytest.mark.parametrize("kind", ["noise", "zeros", "constant", "tiny", "one frame", "one slice"])
def test_what_is_no_moving_head_is_left_alone(still, kind):
    data, frames = still.image[..., -6:], still.frames[-6:]
    data = {
        "noise": np.random.default_rng(0).random(data.shape, np.float32),
        "zeros": np.zeros_like(data),
        "constant": np.ones_like(data),
        "tiny": data[20:26, 20:26, 20:26],
        "one frame": data[..., :1],
        "one slice": data[:, :, 20:21],
    }[kind]
    motion = estimate_motion(data, still.affine, frames[: data.shape[3]])
    assert not motion.moved.any()
    assert not motion.estimated.any()


def test_a_thin_vessel_keeps_its_peak_and_lost_voxels_are_known():
    grid = Grid((24, 24, 12), np.diag([2.0, 2, 2, 1]))
    shift = from_matvec(np.eye(3), [1, 1, 5])  # half a voxel across: the worst case

    def vessel(points):
        """4 mm across, seen at 4.5 mm: 5 mm at half maximum."""
        return np.exp(-((points[0] - 24) ** 2 + (points[1] - 24) ** 2) / (2 * 2.2**2))

    frames = [vessel(grid.points()), vessel(move_points(grid.points(), (np.linalg.inv(shift),)))]
    data = np.stack(frames, axis=-1)
    motion = Motion(np.array([np.eye(4), shift]), np.ones(2, bool), np.zeros(3))
    apply_motion(data, grid.affine, motion, data)
    assert data[..., 1] == pytest.approx(frames[0], abs=0.02)  # linear interpolation loses 19%
    assert motion.always_seen(grid)[5, 5].tolist() == [True] * 10 + [False] * 2
    padded = replace(motion, measured=np.indices(grid.shape)[2] < 9)
    assert padded.always_seen(grid)[5, 5].tolist() == [True] * 6 + [False] * 6


def test_table_gives_shifts_of_the_head_and_angles():
    centre, angles = np.array([100.0, -50, 20]), [0.02, -0.03, 0.01]
    rotation = Rotation.from_euler("xyz", angles).as_matrix()
    matrix = from_matvec(rotation, centre - rotation @ centre + [1, -2, 3])
    table = Motion(np.array([np.eye(4), matrix]), np.array([False, True]), centre).table()
    second = [column[1] for column in table.values()]
    assert second == pytest.approx([1, -2, 3, *angles, 6 + 50 * 0.06, 1, 1])
    assert np.isnan(table["framewise_displacement"][0])


def test_pooling_keeps_a_real_step_and_drops_noise():
    true = np.zeros((12, 6))
    true[:4, 2] = 3
    poses = true + np.random.default_rng(0).normal(0, 0.1, true.shape)
    precisions = np.tile(np.eye(6) / 0.15**2, (12, 1, 1))
    poses[0], precisions[0] = 50, 0
    pooled, usual = pool_poses(poses, precisions, np.ones(12))
    assert usual.tolist() == [False] * 4 + [True] * 8
    assert pooled == pytest.approx(true, abs=0.25)
    assert len(np.unique(pooled[usual], axis=0)) == 1
