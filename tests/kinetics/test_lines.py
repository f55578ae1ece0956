import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.validation.reference_curves import (
    FRAMES,
    K2PRIME,
    K4,
    noisy,
    tissue,
    transcribed_lsc,
)
from bids_petquant.kinetics.fit import Status
from bids_petquant.kinetics.lines import least_squares_lines, york_lines
from bids_petquant.kinetics.models.lsc_logan import lsc_logan


def plot(tacs):
    reference, late = tissue(), FRAMES.past(30)
    numerator = FRAMES.integrate(reference) + reference / K2PRIME
    return (numerator / tacs)[..., late], (FRAMES.integrate(tacs) / tacs)[..., late]


def test_york_regression_gives_the_published_line_through_pearsons_points():
    x = np.array([[0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]]).T.copy()
    y = np.array([[5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]]).T.copy()
    wx = np.array([[1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]]).T
    wy = np.array([[1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]]).T
    start = least_squares_lines(x, y, np.ones(10))[0]
    line = york_lines(x, y, wx**-0.5, wy**-0.5, np.zeros(1), start)
    assert_allclose(line[:, 0], [-0.48053341, 5.47991022], atol=1e-8)


def test_least_squares_matches_polyfit_and_skips_missing_points():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(7, 300)), rng.normal(size=(7, 300)), rng.random(7)
    x[2, ::3] = np.inf
    lines = least_squares_lines(x, y, weights)
    for s in range(300):
        used = np.isfinite(x[:, s])
        expected = np.polyfit(x[used, s], y[used, s], 1, w=np.sqrt(weights[used]))
        assert_allclose(lines[[0, 1, 3], s], [*expected, used.sum()], atol=1e-10)


@pytest.mark.parametrize(("level", "binding"), [(0.001, 1), (0.2, 1), (0.3, 3), (0.5, 0.5)])
def test_lsc_equals_the_papers_equations_wherever_they_converge(level, binding):
    tacs = noisy(tissue(k3=binding * K4), level, 600, np.random.default_rng(1))
    fit = lsc_logan(FRAMES, tacs, tissue(), k2prime=K2PRIME, t_star=30)
    expected = np.array([transcribed_lsc(x, y) for x, y in zip(*plot(tacs), strict=True)])
    plausible = (expected > 0) & (expected < 10)
    assert plausible.mean() > 0.95
    assert_allclose(fit["DVR"][plausible], expected[plausible], rtol=1e-8)
    run_away = (expected < 0) | (expected > 50)
    assert (fit.status[run_away] == Status.IMPLAUSIBLE).all()
    assert np.isnan(fit["DVR"][run_away]).all()


def test_an_iteration_that_cycles_still_reaches_a_solution_of_the_equations():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(2, 5, 1500)) + 1
    slopes, _, r, _ = least_squares_lines(x, y, np.ones(5))
    ours = york_lines(x, y, x, y, r, slopes)[0]
    cycling = [s for s in range(1500) if np.isnan(transcribed_lsc(x[:, s], y[:, s]))]
    assert len(cycling) > 10
    assert np.isfinite(ours[cycling]).mean() > 0.9

    def misfit(slope):
        w = 1 / (slope**2 * x**2 + y**2 - 2 * slope * r * np.abs(x * y))
        residual = y - slope * x
        return (w * (residual - (w * residual).sum(axis=0) / w.sum(axis=0)) ** 2).sum(axis=0)

    gradient = (misfit(ours * (1 + 1e-6)) - misfit(ours * (1 - 1e-6))) / 2e-6
    assert np.nanmax(np.abs(gradient / misfit(ours))[cycling]) < 1e-5


def test_a_frame_of_zero_is_left_off_the_plot():
    tac = noisy(tissue(k3=K4), 0.1, 1, np.random.default_rng(3))[0]
    tac[-2] = 0
    with np.errstate(divide="ignore"):
        x, y = (np.delete(values, -2) for values in plot(tac))
    fit = lsc_logan(FRAMES, tac, tissue(), k2prime=K2PRIME, t_star=30)
    assert fit["DVR"] == pytest.approx(transcribed_lsc(x, y), rel=1e-8)
