import numpy as np
import pytest
from scipy import stats

from bids_petquant.core.errors import UsageError
from bids_petquant.group.agreement import agreement
from bids_petquant.group.retest import compare_sessions, intraclass_correlation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_the_icc_of_shrout_and_fleiss_s_example():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    found = intraclass_correlation(np.array(ratings, float).T[..., None])[:, 0]
    assert found == pytest.approx([0.29, 0.019, 0.76], abs=0.002)


def test_the_icc_s_interval_holds_the_truth_in_95_per_cent():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 2, (15, 4000)) + rng.normal(size=(2, 15, 4000))
    _, low, high = intraclass_correlation(values)
    assert np.mean((low < 0.8) & (high > 0.8)) == pytest.approx(0.95, abs=0.015)


def test_sessions_are_compared_on_whole_pairs_and_not_near_zero():
    rng = np.random.default_rng(1)
    first = rng.uniform(1, 3, (8, 3)) * [1, 0.01, 1e-13]
    second = first * rng.normal(0.9, 0.05, first.shape)
    second[0, 0] = np.nan
    found = compare_sessions(first, second)
    a, b = first[1:, 0], second[1:, 0]
    expected = {
        "n": 7,
        "mean_first": a.mean(),
        "change": 100 * np.mean(b / a - 1),
        "p": stats.ttest_rel(a, b).pvalue,
        "variability": np.mean(200 * (b - a) / (a + b)),
        "absolute_variability": np.mean(200 * abs(b - a) / (a + b)),
        "within_subject_cv": 100 * np.sqrt(np.mean(stats.variation([a, b], ddof=1) ** 2)),
        "icc": intraclass_correlation(np.array([a, b])[..., None])[0, 0],
    }
    assert {key: found[key][0] for key in expected} == pytest.approx(expected)
    assert np.isnan(found["variability"][1:]).all()
    assert np.isfinite(found["icc"]).tolist() == [True, True, False]


def test_agreement_equals_scipy_in_all_by_region_and_by_scan():
    rng = np.random.default_rng(2)
    x = rng.uniform(0.02, 0.05, (9, 6))
    y = 0.9 * x + 0.004 + rng.normal(0, 0.002, x.shape)
    y[2, 3] = np.nan
    views = (np.s_[:, :], 0), (np.s_[:, 3], 3), (np.s_[2], 2)
    for found, (part, at) in zip(agreement(y, x, np.ones(6, bool)), views, strict=True):
        a, b = (values[part][np.isfinite(y[part])] for values in (x, y))
        line = stats.linregress(a, b)
        expected = {
            "n": len(a),
            "slope": line.slope,
            "intercept": line.intercept,
            "r": line.rvalue,
            "limit_high": np.mean(b - a) + 1.96 * np.std(b - a, ddof=1),
            "percent_difference": 100 * np.mean(b / a - 1),
            "percent_difference_sd": 100 * np.std(b / a, ddof=1),
        }
        assert {key: found[key][at] for key in expected} == pytest.approx(expected)


def test_sessions_are_paired_by_participant_and_reconstruction(study):
    for subject, level in (("1", 1.0), ("2", 2.0), ("3", 3.0)):
        for rec, gain in (("fbp", 1.1), ("osem", 1.2)):
            study.fit(f"sub-{subject}_ses-test_rec-{rec}", {"a": level})
            if subject != "1":
                study.fit(f"sub-{subject}_ses-retest_rec-{rec}", {"a": level * gain})
    study.run()
    table = study.table("*_retest.tsv")
    assert table["first"].tolist() == ["ses-test_rec-fbp", "ses-test_rec-osem"]
    assert table[["n", "change"]].to_numpy() == pytest.approx(np.array([[2, 10], [2, 20]]))
    study.run(test_retest=("ses-retest", "test"), rec_label="fbp")
    assert study.table("*_retest.tsv")["change"].tolist() == pytest.approx([100 / 1.1 - 100])
    with pytest.raises(UsageError, match="sessions with results are: test, retest"):
        study.run(test_retest=("test", "rescan"))


def test_models_are_compared_with_blood_and_only_in_the_same_units(study):
    for subject in range(3):
        truth = {"a": 0.02 + 0.003 * subject, "b": 0.04}
        for model, gain in {"STARE": 1.1, "Patlak": 0.97, "2TCM3k": 1, "PatlakRef": 0.5}.items():
            regions = list(truth)[:: -1 if model == "STARE" else 1]
            values = {name: gain * truth[name] for name in regions} | {"Skull": 0.5}
            study.fit(f"sub-{subject}", values, model)
    study.run()
    assert len(list(study.group.glob("*_agreement.tsv"))) == 2
    overall = study.table("*model-STARE*versus-2TCM3k_agreement.tsv").iloc[0]
    assert overall[["n", "slope", "percent_difference"]].tolist() == pytest.approx([6, 1.1, 10])
    assert "only a line is fitted" in study.run(compare_models=("PatlakRef", "Patlak"))
    overall = study.table("*_agreement.tsv").iloc[0]
    assert overall["slope"] == pytest.approx(0.5 / 0.97)
    assert np.isnan(overall["bias"])
    with pytest.raises(UsageError, match="no scan has results of the two models STARE and MA1"):
        study.run(compare_models=("STARE", "MA1"))
