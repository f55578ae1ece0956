import json
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

from bids_petquant.group.study import read_study
from bids_petquant.interfaces.group import write_maps

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LAS = np.diag([-2.0, 2, 2, 1])


def add(study, scans, maps, affine=LAS, **entities):
    for scan, data in zip(scans, maps, strict=True):
        if scan not in study.records:
            study.fit(scan, {"a": float(np.nanmean(data))})
        study.map(scan, data, affine, **entities)


def load(study, pattern):
    (path,) = study.group.glob(pattern + "*.nii.gz")
    np.testing.assert_array_equal(nib.load(path).affine, LAS)
    return nib.load(path).get_fdata()


def test_mean_and_sd_skip_missing_voxels_and_keep_sessions_and_kinds_apart(study):
    maps = np.random.default_rng(0).normal(1000, 0.1, (5, 4, 5, 6)).astype(np.float32)
    maps[:2, 0], maps[2:, 1] = np.nan, np.nan
    scans = [f"sub-{i}_ses-a" for i in range(5)]
    add(study, scans, maps)
    add(study, ["sub-0_ses-b", "sub-1_ses-b"], maps[:2] * 0 + 7)
    add(study, scans, maps * 2, desc="denoised")
    add(study, scans, maps * 3, desc="se")
    add(study, scans, maps * 4, space="T1w")
    study.run()
    assert len(list(study.group.glob("*stat-mean*.nii.gz"))) == 3
    expected = {"mean": np.nanmean(maps, 0, float), "sd": np.nanstd(maps, 0, float, ddof=1)}
    for name, values in expected.items():
        values[1] = np.nan
        np.testing.assert_allclose(load(study, f"ses-a*Sym_model*stat-{name}"), values, rtol=1e-6)
    assert load(study, "ses-a*Sym_model*stat-count")[:, 0, 0].tolist() == [3, 2, 5, 5]
    assert np.nanmean(load(study, "ses-b*stat-mean")) == 7


def test_a_map_on_another_grid_is_resampled_and_one_in_no_template_is_named(study):
    ramp = np.indices((6, 6, 6))[0].astype(float)
    add(study, ["sub-1", "sub-2"], [ramp, ramp])
    add(study, ["sub-0"], [np.indices((12, 12, 12))[0] / 2], np.diag([-1.0, 1, 1, 1]))
    add(study, ["sub-3"], [ramp], space=None)
    assert "which these scans lack: sub-3. Run the participant level with" in study.run()
    np.testing.assert_allclose(load(study, "*stat-mean"), ramp, atol=1e-5)
    assert (load(study, "*stat-count") == 3).all()


@pytest.mark.parametrize("correction", ["fdr", "permutation"])
def test_a_planted_spot_is_found_and_t_equals_scipy(study, correction):
    maps = np.random.default_rng(1).normal(2, 0.2, (20, 8, 9, 10)).astype(np.float32)
    spot = np.zeros(maps.shape[1:], bool)
    spot[1:3, 5:7, 2:4] = True
    maps[10:, spot] -= 0.8
    maps[0, 4], maps[:6, 7] = np.nan, np.nan
    subjects = [f"{i:02}" for i in range(20)]
    study.participants(subjects, group=["control"] * 10 + ["patient"] * 10)
    add(study, [f"sub-{subject}" for subject in subjects], maps)
    study.run(formula="group", correction=correction, permutations=500)
    expected = stats.ttest_ind(maps[10:], maps[:10], nan_policy="omit").statistic
    expected[7] = np.nan
    np.testing.assert_allclose(load(study, "*stat-t_"), expected, atol=1e-4)
    found = np.isfinite(load(study, "*stat-thresholded"))
    assert found[spot].all()
    peak = json.loads(next(study.group.glob("*stat-t_statmap.json")).read_text())["Peak"]
    assert spot[*(np.divide(peak, LAS.diagonal()[:3]).astype(int))]
    assert found[~spot].sum() <= (correction == "fdr")
    assert load(study, "*stat-effect")[spot].mean() == pytest.approx(-0.8, abs=0.1)


def test_memory_does_not_grow_with_the_scans_beyond_their_masked_voxels(study, tmp_path):
    data = np.full((50, 50, 50), np.nan)
    subjects = [f"{i:02}" for i in range(24)]
    study.participants(subjects, age=range(24))
    for subject in subjects:
        data[:20, :20, :20] = np.random.default_rng(int(subject)).normal(size=(20, 20, 20))
        add(study, [f"sub-{subject}"], [data])
    peaks = []
    for count in (24, 4, 24):  # the first run pays for the imports
        settings = study.settings(formula="age", participant_label=subjects[:count])
        found = read_study(settings)
        tracemalloc.start()
        write_maps(found, settings, tmp_path / "stage")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 20 * 20**3 * 4
