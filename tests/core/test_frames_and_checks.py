import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_petquant import Frames
from bids_petquant.core.errors import DataError
from bids_petquant.imaging.masks import brain_mask, head_mask
from bids_petquant.kinetics.checks import before_steps, check_arrival, check_order, find_steps
from tests import helpers

FRAMES = Frames.from_seconds(helpers.START, helpers.DURATION)
schedules = st.lists(
    st.tuples(st.sampled_from([0, 0, 0.5, 3]), st.floats(0.1, 10)), min_size=2, max_size=12
)


def frames_of(schedule):
    gap, duration = np.array(schedule).T
    return Frames(np.cumsum(gap + duration) - duration, duration)


@given(schedules)
def test_the_integral_of_a_ramp_is_right_across_gaps(schedule):
    frames = frames_of(schedule)
    # Up to a frame's start it is exact; the frame then adds half its own mean.
    expected = frames.start**2 / 2 + frames.mid * frames.duration / 2
    np.testing.assert_allclose(frames.integrate(frames.mid), expected)


@given(schedules, st.integers(0, 100))
def test_interpolation_keeps_each_frames_mean(schedule, seed):
    frames = frames_of(schedule)
    means = np.random.default_rng(seed).random(len(frames))
    time, values = frames.interpolate(means)
    for start, end, mean in zip(frames.start[1:], frames.end[1:], means[1:], strict=True):
        grid = np.linspace(start, end, 5)
        assert np.trapezoid(np.interp(grid, time, values), grid) / (end - start) == pytest.approx(
            mean
        )


@given(st.floats(0.0, 0.3), st.floats(0.0, 1.0), st.integers(0, 1000))
def test_no_kinetics_are_taken_for_a_fault(washout, trapped, seed):
    rise = -np.expm1(-((FRAMES.mid / 0.8) ** 2))
    curve = rise * (np.exp(-washout * FRAMES.mid) + 0.05 + trapped * np.sqrt(FRAMES.mid / 30))
    curve *= 1 + 0.01 * np.random.default_rng(seed).standard_normal(len(FRAMES))
    check_order(FRAMES, curve)
    check_arrival(FRAMES, curve)
    assert find_steps(FRAMES, curve[None]) == []
    with pytest.raises(DataError, match=r"reverse|arrival"):
        check_order(FRAMES, curve[::-1])
        check_arrival(FRAMES, curve[::-1])


@pytest.mark.parametrize(("bad", "factor"), [([19], 0.6), ([20, 21, 22], 1.3), ([22], 0.0)])
def test_a_step_or_a_dropped_frame_is_found(bad, factor):
    curve = helpers.curve("Left-Thalamus")
    curve[bad] *= factor
    steps = find_steps(FRAMES, curve[None])
    assert steps[0].frame == bad[0]
    assert np.flatnonzero(~before_steps(FRAMES, steps)).tolist() == bad


@pytest.mark.parametrize("voxel", [1.5, 4.0])
def test_masks_follow_brain_and_scalp_despite_a_hot_nucleus(voxel):
    axis = np.arange(-96, 96, voxel) + voxel / 2
    radius = np.sqrt(sum(np.square(np.ix_(axis, axis, axis)[i]) for i in range(3)))
    image = np.select([radius < 14, radius < 30, radius < 65, radius < 85], [30, 0.1, 1, 0.25])
    brain, head = (mask(image.astype(np.float32), [voxel] * 3) for mask in (brain_mask, head_mask))
    assert brain[radius < 63].all()
    assert not brain[radius > 72].any()
    assert head[radius < 83].all()
    assert not head[radius > 94].any()
