"""Real [11C]DASB curves (OpenNeuro ds001420) against their authors' fits."""

import numpy as np
import pytest

from benchmarks.validation.reference_curves import dasb_differences, default_choices, read_dasb
from bids_petquant.kinetics.models.lsc_logan import lsc_logan
from bids_petquant.kinetics.models.mrtm2 import mrtm2
from bids_petquant.kinetics.models.srtm2 import srtm2

pytestmark = pytest.mark.parametrize("session", ["baseline", "rescan"])


def test_mrtm2_gives_the_authors_values(real_data, session):
    frames, curves, fits = read_dasb(real_data, session)
    options = {"k2prime": fits["mrtm2"]["k2'"].iloc[0], "weights": "uniform"}
    assert np.abs(dasb_differences(mrtm2, frames, curves, fits["mrtm2"], **options)).max() < 0.01


def test_srtm2_gives_the_authors_values(real_data, session):
    frames, curves, fits = read_dasb(real_data, session)
    k2prime = fits["srtm2"]["k2'"].iloc[0]
    differences = dasb_differences(srtm2, frames, curves, fits["srtm2"], k2prime=k2prime)
    assert (np.abs(differences) < 0.02).mean() >= 0.95


@pytest.mark.parametrize("hidden", [[], ["highbinding"]])
def test_the_defaults_agree_with_the_authors(real_data, session, hidden):
    frames, curves, fits = read_dasb(real_data, session)
    chosen = default_choices(frames, curves.drop(columns=hidden).T, curves["reference"])
    assert chosen["k2prime"] == pytest.approx(fits["mrtm2"]["k2'"].iloc[0], rel=0.25)
    differences = dasb_differences(lsc_logan, frames, curves, fits["mrtm2"], **chosen)
    assert np.median(np.abs(differences)) < 0.03
