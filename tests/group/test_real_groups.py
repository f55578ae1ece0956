import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.validation.group_level import convert_pbr28
from bids_petquant.cli.main import main


def run_both_levels(raw, out, options, *group_options):
    common = ["--nprocs", "1", *options]
    main([str(raw), str(out), "participant", *common, "--no-report"])
    assert main([str(raw), str(out), "group", *common, *group_options]) == 0
    return lambda pattern: pd.read_csv(*(out / "group").glob(pattern), sep="\t")


def test_the_sessions_of_mc1_are_compared(real_data, tmp_path):
    raw = real_data / "mc1"
    options = ["--regions-only", "--models", "Logan", "-d", str(raw / "derivatives" / "petprep")]
    table = run_both_levels(raw, tmp_path, options, "--paired")

    scans = table("scans.tsv").set_index("scan")
    assert scans["status"].value_counts().to_dict() == {"done": 11, "failed": 1}
    assert "Units" in scans.loc["sub-01_ses-blocked", "reason"]
    assert scans.loc["sub-13_ses-test", "flags"] == "motion"

    long = table("model-Logan_kinpar.tsv").query("name == 'frontal-cortex'")
    values = long.pivot(index="participant_id", columns="session", values="VT")
    pairs = table("*_retest.tsv").query("name == 'frontal-cortex'")
    assert pairs[["first", "second", "n"]].to_numpy().tolist() == [
        ["ses-baseline", "ses-blocked", 2],
        ["ses-test", "ses-retest", 3],
    ]
    assert pairs["change"].iloc[0] < -10
    expected = [
        stats.ttest_rel(values[first], values[second], nan_policy="omit").pvalue
        for first, second in (("baseline", "blocked"), ("test", "retest"))
    ]
    assert pairs["p"].tolist() == pytest.approx(expected)
    model = table("*_stats.tsv").query("name == 'frontal-cortex'")
    assert model["p"].tolist() == pytest.approx(expected)

    report = (tmp_path / "group" / "group.html").read_text()
    assert "ses-blocked against ses-baseline" in report
    assert "ses-retest against ses-test" in report
    assert 'class="failure">' not in report.replace('<noscript><p class="failure">', "")


def test_the_reliability_of_pbr28_is_that_of_kinfitr_s_fits(real_data, tmp_path):
    options = [*convert_pbr28(real_data / "pbr28", tmp_path / "raw"), "--models", "2TCM"]
    found = run_both_levels(tmp_path / "raw", tmp_path / "out", options)("*_retest.tsv")
    theirs = pd.read_csv(real_data / "pbr28" / "kinfitr" / "twotcm.tsv", sep="\t")
    assert len(found) == 6
    for row in found.itertuples():
        pairs = theirs[theirs["region"] == row.name].sort_values("PET")["VT"]
        first, second = pairs.to_numpy().reshape(5, 2).T
        variability = np.mean(200 * np.abs(second - first) / (first + second))
        # With two sessions the ICC's mean squares are those of sums and differences.
        between, error = (np.var(x, ddof=1) / 2 for x in (first + second, first - second))
        shift = 5 * np.mean(first - second) ** 2 / 2
        icc = (between - error) / (between + error + 2 * (shift - error) / 5)
        assert row.absolute_variability == pytest.approx(variability, abs=5)
        assert row.icc == pytest.approx(icc, abs=0.05)
