import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction

# A frame before the curve, one across its start, a gap, an overlap, and one past its end.
FRAMES = Frames([-1, 0, 0.5, 1, 3, 4.99], [1, 0.5, 0.5, 1, 2, 5.01])
TIME, VALUES = np.array([0.2, 0.6, 0.9, 2.5, 8.0]), np.array([0.0, 90, 30, 12, 5])


def naive(rate):
    time = np.linspace(-1, 10, 110_001)
    curve = np.interp(time, TIME, VALUES)
    tissue = cumulative_trapezoid(curve * np.exp(rate * time), time, initial=0)
    area = cumulative_trapezoid(tissue * np.exp(-rate * time), time, initial=0)
    return (
        np.interp(FRAMES.end, time, area) - np.interp(FRAMES.start, time, area)
    ) / FRAMES.duration


@pytest.mark.parametrize("rate", [-0.05, 0, 1e-12, 1e-4, 0.1, 0.3, 2.5, 10])
def test_means_and_slopes_match_numerical_integration(rate):
    means, slopes = FramedCurve.of(FRAMES, TIME, VALUES).convolve(rate)
    np.testing.assert_allclose(means, naive(rate), rtol=1e-6)
    np.testing.assert_allclose(slopes, (naive(rate + 1e-4) - naive(rate - 1e-4)) / 2e-4, rtol=1e-5)


def test_a_step_has_its_closed_form_on_even_knots():
    frames, rates = Frames([0, 1, 10], [1, 9, 80]), np.array([[0.01], [0.4], [30]])
    means, _ = FramedCurve.of(frames, np.arange(5401) / 60, np.ones(5401)).convolve(rates[:, 0])
    lost = (np.exp(-rates * frames.start) - np.exp(-rates * frames.end)) / (rates * frames.duration)
    np.testing.assert_allclose(means, (1 - lost) / rates, rtol=1e-10)


def test_input_rises_from_injection_and_a_delay_keeps_its_area():
    blood = InputFunction([1, 2], [4, 4], [2, 2])
    np.testing.assert_allclose(blood.integral([-1, 0.5, 2, 3]), [0, 0.5, 6, 10])
    np.testing.assert_allclose(blood.blood_means(Frames([0, 1], [1, 1])), [1, 2])
    for delay in (-0.5, 0.5):
        assert blood.shifted(delay).integral(2 + delay) == pytest.approx(6)


def test_frames_are_covered_up_to_a_tenth_past_the_blood():
    blood = InputFunction([0, 1, 90], [0, 9, 1], measured_until=60)
    assert blood.covers(Frames([50, 60, 66], [10, 6, 1])).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("time", "plasma"),
    [([0, 1], [0, 1, 2]), ([1, 0], [1, 1]), ([0, 1], [0, np.nan]), ([0, 1], [0, 0]), (1, 1)],
)
def test_impossible_input_is_refused(time, plasma):
    with pytest.raises(DataError, match="input function"):
        InputFunction(time, plasma)
