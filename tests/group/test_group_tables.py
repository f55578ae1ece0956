import json

import numpy as np
import pytest

from bids_petquant.core.errors import (
    MissingInputError,
    NothingMatchedError,
    OutputError,
    UsageError,
)
from bids_petquant.dataset.text import read_table
from bids_petquant.dataset.writing import write_json, write_table
from bids_petquant.group import folder
from bids_petquant.group.quality import outlying

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def cohort(study):
    """Twenty people; patients have 25% less in the putamen."""
    rng = np.random.default_rng(0)
    subjects, groups = [f"{i:02}" for i in range(20)], ["control", "patient"] * 10
    study.participants(subjects, group=groups, age=[None, *rng.integers(20, 70, 19)])
    for subject, group in zip(subjects, groups, strict=True):
        values = {name: rng.normal(2, 0.15) for name in ("putamen", *"abcdefg")}
        values["putamen"] -= 0.5 * (group == "patient")
        study.fit(f"sub-{subject}", values)
    return study


def snapshot(study):
    return {path.name: path.read_bytes() for path in study.group.iterdir()}


def test_every_scan_is_accounted_for(study):
    study.fit("sub-1", {"a": 1.0})
    study.record("sub-1", skipped={"2TCM": "no blood"})
    study.fit("sub-2", {"a": 9.0})
    study.record("sub-2", status="failed", errors=["FrameDuration is missing"])
    study.record("sub-3", status="incomplete")
    study.fit("sub-4", {"a": 9.0}).unlink()
    study.raw_scan("sub-5")
    study.fit("sub-6", {"a": 2.0})
    study.record("sub-6", raw_scans=["sub-6_run-1", "sub-6_run-2"])
    study.fit("sub-7", {"a": 9.0})
    for subject in "67":
        (study.raw / f"sub-{subject}/pet/sub-{subject}_pet.json").unlink()
    for run in "12":
        study.raw_scan(f"sub-6_run-{run}")
    said = study.run()
    scans = study.table("scans.tsv")
    assert scans["status"].tolist() == ["done", "failed", "failed", "failed", "not run", "done"]
    words = ("no 2TCM: no blood", "FrameDuration", "stopped", "no longer there", "has not run")
    assert all(word in reason for word, reason in zip(words, scans["reason"], strict=False))
    assert study.table("model-LSCLogan_kinpar.tsv")["BPND"].tolist() == [1, 2]
    assert "not in the raw dataset: sub-7" in said
    assert "scans: 2 done, 3 failed, 1 not run" in said
    study.run(participant_label=["1", "5"])
    assert study.table("scans.tsv")["scan"].tolist() == ["sub-1", "sub-5"]


def test_no_results_is_an_error_that_writes_nothing(study):
    study.raw_scan("sub-1")
    with pytest.raises(MissingInputError, match="run the participant level first"):
        study.run()
    assert not study.out.exists()
    study.fit("sub-2", {"a": 1.0})
    with pytest.raises(MissingInputError, match="run the participant level first"):
        study.run(participant_label="1")
    with pytest.raises(NothingMatchedError, match="--models"):
        study.run(models="SRTM")
    with pytest.raises(MissingInputError, match="without --reports-only"):
        study.run(reports_only=True)
    assert sorted(path.name for path in study.out.iterdir()) == ["logs", "sub-2"]


def test_a_study_in_which_all_failed_is_still_accounted_for(study):
    study.record("sub-1", status="failed", errors=["no labels"])
    study.run(report=True)
    assert "no labels" in (study.group / "group.html").read_text()


def test_covariates_are_joined_and_a_missing_region_is_kept_for_the_others(study):
    study.participants(["1", "2"], age=[30, 40], status=["well", "ill"], score=[-1.5, None])
    sessions = {"session_id": ["ses-b", "ses-a"], "age": [31, None], "dose": [5, 0]}
    write_table(study.raw / "sub-1/sub-1_sessions.tsv", sessions)
    study.fit("sub-1_ses-a", {"x": 1.0, "y": -2.0})
    study.fit("sub-1_ses-b", {"y": 4.0, "x": 3.0})
    study.fit("sub-2_ses-a", {"y": 6.0, "age": 7.0})
    study.fit("sub-3_ses-a", {"x": 5.0})
    study.run()
    long = study.table("model-LSCLogan_kinpar.tsv").astype(object).fillna("")
    columns = ["participant_id", "session", "name", "BPND", "age", "dose", "covariate_status"]
    assert long[columns].to_numpy().tolist() == [
        ["sub-1", "a", "x", 1, 30, 0, "well"],
        ["sub-1", "a", "y", -2, 30, 0, "well"],
        ["sub-1", "b", "x", 3, 31, 5, "well"],
        ["sub-1", "b", "y", 4, 31, 5, "well"],
        ["sub-2", "a", "y", 6, 40, "", "ill"],
        ["sub-2", "a", "age", 7, 40, "", "ill"],
        ["sub-3", "a", "x", 5, "", "", ""],
    ]
    assert long["score"][0] == -1.5
    wide = study.table("*_wide.tsv")
    np.testing.assert_array_equal(wide["x"], [1, 3, np.nan, 5])
    assert wide.loc[2, ["age", "covariate_age"]].tolist() == [7, 40]
    summary = study.table("*_summary.tsv").set_index(["condition", "name"])
    assert summary.loc[("ses-a", "x"), ["n", "mean", "sd"]].tolist() == pytest.approx(
        [2, 3, 8**0.5]
    )


def test_rows_that_disagree_give_no_value(study):
    study.participants(["1", "1"], age=[30, 31], sex=["F", "F"])
    study.fit("sub-1", {"a": 1.0})
    assert "age of sub-1 in participants.tsv" in study.run()
    assert study.table("scans.tsv").astype(object).fillna("").loc[0, ["age", "sex"]].tolist() == [
        "",
        "F",
    ]


def test_tracers_segmentations_and_corrections_are_never_pooled(study):
    study.fit("sub-1", {"a": 1.0}, tracer="[11C]PIB")
    study.fit("sub-2", {"a": 2.0}, tracer="PiB")
    study.fit("sub-3", {"a": 10.0}, tracer="carfentanil")
    study.fit("sub-4", {"a": 20.0}, tracer="PiB", seg="other")
    study.fit("sub-5", {"a": 30.0}, tracer="PiB", pvc="gtm")
    study.run()
    means = {
        path.name.partition("_model")[0]: study.table(path.name)["mean"][0]
        for path in study.group.glob("*_summary.tsv")
    }
    assert means == {
        "trc-PiB_seg-atlas": 1.5,
        "trc-carfentanil_seg-atlas": 10,
        "trc-PiB_seg-other": 20,
        "trc-PiB_pvc-gtm_seg-atlas": 30,
    }
    long = study.table("model-LSCLogan_kinpar.tsv").set_index("scan")
    assert long.loc["sub-5", ["tracer", "seg", "pvc"]].tolist() == ["PiB", "atlas", "gtm"]
    study.run(pvc_label="gtm")
    assert study.table("model-LSCLogan_kinpar.tsv")["scan"].tolist() == ["sub-5"]


def test_values_that_are_not_identifiable_stay_out_of_the_statistics(study):
    vague = {"status": ["not-identifiable"]}
    study.fit("sub-1", {"a": 400.0}, "2TCM", columns=vague)
    study.fit("sub-2", {"a": 4.0}, "2TCM")
    study.fit("sub-1", {"a": 0.1}, "SRTM", columns=vague)
    assert "in the long table only: 1 of 2" in study.run()
    assert study.table("model-2TCM_kinpar.tsv")["VT"].tolist() == [400, 4]
    assert study.table("*2TCM*_summary.tsv")["mean"][0] == 4
    assert study.table("*SRTM*_summary.tsv")["mean"][0] == 0.1


def test_each_kind_of_outlier_and_unusual_settings_are_named(study):
    rng = np.random.default_rng(0)
    for i in range(12):
        values = np.arange(1, 6) * rng.normal(2.2 if i == 0 else 1, 0.05)
        values[: 2 * (i == 1)] = np.nan
        misfit = {"misfit": rng.uniform(2, 3, 5) * (5 if i == 2 else 0.2 if i == 6 else 1)}
        sidecar = {"K2Prime": rng.normal(0.03 if i == 3 else 0.12, 0.005)}
        sidecar |= {"Settings": {"t_star": 20}} if i == 5 else {}
        regions = dict(zip("abcde", values, strict=True))
        study.fit(f"sub-{i:02}_ses-base", regions, sidecar=sidecar, columns=misfit)
        confounds = study.file(f"sub-{i:02}_ses-base", "data", "timeseries.tsv", desc="confounds")
        write_table(confounds, {"framewise_displacement": [None, 0.4, 9 if i == 4 else 1]})
    study.fit("sub-11_ses-blocked", dict.fromkeys("abcde", 0.3))
    said = study.run()
    flags = study.table("scans.tsv")["flags"].astype(object).fillna("").tolist()
    assert flags == ["outcome", "fit", "fit", "k2prime", "motion", *[""] * 8]
    assert "other settings than the rest: sub-05_ses-base (t_star is 20, not 30)." in said
    assert study.table("fits.tsv")["settings_differ"].count() == 1


@pytest.mark.parametrize("n", [5, 10, 40])
def test_ordinary_scans_are_seldom_flagged(n):
    rng = np.random.default_rng(n)
    assert np.mean([outlying(rng.lognormal(size=n), 1) != 0 for _ in range(3000 // n)]) < 0.02


@pytest.mark.parametrize("correction", ["fdr", "permutation"])
def test_a_planted_difference_is_found_and_nothing_else(cohort, correction):
    cohort.fit("sub-20", {"putamen": 0.03}, "STARE", tracer="FDG")
    said = cohort.run(formula="group + age", correction=correction, permutations=999)
    assert "LSCLogan (seg-atlas): left out for lack of age: sub-00." in said
    assert "FDG STARE (seg-atlas): no linear model is fitted" in said
    table = cohort.table("*_stats.tsv")
    (found,) = table[table["p_corrected"] < 0.05].itertuples()
    assert (found.contrast, found.name, found.n) == ("group: patient - control", "putamen", 19)
    assert found.ci_low < -0.5 < found.ci_high
    assert found.ci_high - found.effect == pytest.approx(2.1199 * found.se, rel=1e-4)


def test_numbers_that_the_sidecar_calls_levels_are_categories(cohort):
    cohort.participants([f"{i:02}" for i in range(20)], site=[1, 2, 3, 3] * 5)
    write_json(cohort.raw / "participants.json", {"site": {"Levels": {1: "a", 2: "b", 3: "c"}}})
    cohort.run(formula="site")
    contrasts = cohort.table("*_stats.tsv")["contrast"].unique().tolist()
    assert contrasts == ["site", "site: 2 - 1", "site: 3 - 1", "site: 3 - 2"]


def test_a_rerun_replaces_its_own_files_and_a_refused_one_changes_nothing(cohort):
    cohort.run(formula="group", report=True)
    (cohort.group / "mine.tsv").write_text("my notes")
    before = snapshot(cohort)
    for options in ({"formula": "group + sex"}, {"contrasts": "group"}, {"paired": True}):
        with pytest.raises(UsageError):
            cohort.run(**options)
    assert snapshot(cohort) == before
    cohort.run(formula="group", report=True)
    assert snapshot(cohort) == before
    cohort.run()
    gone = {name.rpartition("_")[2] for name in before.keys() - snapshot(cohort).keys()}
    assert gone == {"stats.tsv", "stats.json", "group.html"}
    assert not (cohort.out / ".work").exists()


def test_a_run_that_stops_while_it_publishes_is_never_reported(cohort, monkeypatch):
    move = folder.shutil.move

    def fill_the_disk(source, target):
        if str(source).endswith("_wide.tsv"):
            raise OSError(28, "No space left on device")
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(OutputError, match="No space left"):
        patch.setattr(folder.shutil, "move", fill_the_disk)
        cohort.run(formula="group")
    with pytest.raises(MissingInputError, match="no finished results"):
        cohort.run(reports_only=True)
    cohort.run()
    listed = json.loads((cohort.group / "contents.json").read_text())["Files"]
    assert set(snapshot(cohort)) == {*listed, "contents.json"}
    assert not any("stats" in name for name in listed)


def test_names_that_a_spreadsheet_would_run_stay_text(study):
    study.participants(["1", "2"], **{"@note": ["=1+1", "-2+3"]})
    for subject in "12":
        study.fit(f"sub-{subject}", {"=1+1": -1.0, "<script>": 2.0})
    study.run()
    for path in study.group.glob("*.tsv"):
        cells = path.read_text().split()
        assert not [cell for cell in cells if cell[0] in "=@+-" and cell != "-1"]
    long = read_table(study.group / "model-LSCLogan_kinpar.tsv")
    assert long.text(long.require("name")) == ["=1+1", "<script>"] * 2
    assert long.text(long.require("@note")) == ["=1+1", "=1+1", "-2+3", "-2+3"]
