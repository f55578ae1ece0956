"""Finished work is reused, what is outdated goes, and a killed run loses nothing."""

import json
import os
import shutil
from pathlib import Path

import nibabel as nib
import pytest

from bids_petquant.dataset import records
from tests import helpers
from tests.helpers import QUICK


def stamps(study):
    return {path: path.stat().st_mtime_ns for path in study.out.glob("sub-*/**/*.*")}


def test_an_unchanged_scan_is_reused_and_a_lost_file_is_made_again(study):
    study.add_image()
    study.fit()
    before = stamps(study)
    assert "reused" in study.fit().err
    assert stamps(study) == before
    study.output("*BPND_mimap.nii.gz").unlink()
    assert "reused" not in study.fit().err
    assert stamps(study).keys() == before.keys()


def test_a_work_folder_keeps_the_steps_that_a_change_does_not_touch(study):
    study.add_image()
    work = study.folder / "work"
    study.fit("-w", work, "--t-star", "20")
    read = (work / "sub-01" / "read_pet" / "pet.npy").stat().st_mtime_ns
    study.fit("-w", work, "--t-star", "30")
    assert study.sidecar()["TStar"] == 30
    assert (work / "sub-01" / "read_pet" / "pet.npy").stat().st_mtime_ns == read


@pytest.mark.parametrize("keep_work", [False, True])
def test_a_changed_sidecar_or_version_invalidates_the_cache(study, monkeypatch, keep_work):
    options = ["--models", "SUV", "--body-weight", "80"] + ["-w", study.folder / "w"] * keep_work
    study.add_image()
    study.fit(*options)
    first = study.kinpar("SUV").SUV
    study.add_sidecar(Units="Bq/L")
    study.fit(*options)
    assert (study.kinpar("SUV").SUV / first).to_numpy() == pytest.approx(0.001)
    monkeypatch.setattr("bids_petquant.core.fingerprint.__version__", "99")
    assert "reused" not in study.fit(*options).err


def test_replaced_results_go_and_other_models_stay(study):
    study.add_image()
    assert study.run("--no-report", "--no-motion-correction").code == 0
    assert any("desc-denoised" in name for name in study.outputs())
    study.fit()
    assert not any("desc-denoised" in name or "desc-se" in name for name in study.outputs())
    study.fit("--models", "SRTM")
    assert len(study.kinpar("LSCLogan")) == len(study.kinpar("SRTM"))
    ran = study.fit("--models", "SRTM", "--ref-region", "Left-Cerebellum-Cortex")
    assert "removed the results of LSCLogan" in ran.err
    assert not any("LSCLogan" in name or "highbinding" in name for name in study.outputs())


def test_tables_of_two_segmentations_stand_side_by_side(study):
    for subject in ("sub-01", "sub-02"):
        study.add_image(subject)
        study.add_labels(subject, seg="other")
    study.fit("--seg", "test", "--models", "LSCLogan", "SRTM")
    study.fit("--seg", "other")
    assert len(list(study.out.glob("sub-01/pet/*kinpar.tsv"))) == 3
    assert "no report" not in study.run("--reports-only").err
    assert study.run(level="group").code == 0
    table = helpers.read_tsv(study.out / "group" / "model-LSCLogan_kinpar.tsv")
    assert table.groupby("seg").size().to_dict() == dict.fromkeys(("other", "test"), len(table) / 2)
    study.add_sidecar(InjectionStart=1)
    study.fit("--seg", "other")
    assert len(list(study.out.glob("sub-01/pet/*kinpar.tsv"))) == 1
    assert not (study.out / "sub-01.html").exists()


def test_a_copy_of_the_input_or_its_table_of_curves_outdates_nothing(study):
    image = study.add_image()
    study.fit("--models", "SRTM")
    before = set(study.outputs())
    image.touch()
    assert "reused" in study.fit("--models", "SRTM").err
    study.add_curves()
    study.fit("--regions-only")
    assert before < set(study.outputs())


def test_one_injection_never_counts_twice(study):
    table = helpers.curve_table()
    for run, part in ((1, slice(18)), (2, slice(18, None))):
        times = {"FrameTimesStart": helpers.START[part], "FrameDuration": helpers.DURATION[part]}
        study.add_curves(
            f"sub-01_run-{run}", table[part], **{k: v.tolist() for k, v in times.items()}
        )

    def statuses():
        return {record.scan: record.status for record in records.read_records(study.out)}

    study.fit("--regions-only")
    study.fit("--regions-only", "--run-label", "1")
    assert statuses() == {"sub-01": "failed", "sub-01_run-1": "done"}
    study.fit("--regions-only")
    assert statuses() == {"sub-01": "done"}
    assert not any("run-1" in name for name in study.outputs())
    config = study.config('[scan."sub-01_run-2"]\nexclude_frames = [2]')
    assert "differs between runs" in study.run("--regions-only", *config).errors[0]


def test_a_scan_that_failed_in_its_graph_fails_again(study):
    study.add_image(data=helpers.pet_image()[..., ::-1])
    assert [study.run(*QUICK).code for _ in range(2)] == [65, 65]


def test_a_failed_rerun_loses_nothing(study):
    study.add_image()
    study.fit()
    before = stamps(study)
    assert study.run(*QUICK, "--ref-region", "nowhere").code == 64
    assert stamps(study) == before
    assert study.status()["Status"] == "failed"
    assert "reused" in study.fit().err
    assert study.status()["Status"] == "done"


@pytest.mark.parametrize("survives", [0, 3, 14, 30, 36, 44])
def test_a_run_killed_while_it_writes_leaves_only_whole_files(study, monkeypatch, survives):
    study.add_image()
    study.fit("--t-star", "20")
    expected, renames, main = study.outputs(), iter(range(survives)), os.getpid()
    rename = Path.replace

    def rename_or_die(partial, target):
        if os.getpid() != main and next(renames, None) is None:
            partial.write_bytes(partial.read_bytes()[:10])
            os.kill(os.getpid(), 9)
        return rename(partial, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_or_die)
        assert study.run(*QUICK, "--t-star", "30").code == 1
    t_stars = set()
    for path in study.out.glob("sub-*/pet/sub-*"):
        if path.suffix == ".json":
            t_stars.add(json.loads(path.read_text()).get("TStar"))
        elif path.suffix == ".gz":
            assert nib.load(path).get_fdata().shape == helpers.label_image().shape
        else:
            assert len(helpers.read_tsv(path)) > 5
    assert not {20, 30} <= t_stars
    assert study.status()["Status"] != "done"
    study.fit("--t-star", "30")
    assert study.outputs() == expected
    assert study.sidecar()["TStar"] == 30


def test_results_stay_readable_when_the_output_folder_is_moved(study):
    study.add_curves()
    study.fit("--regions-only")
    moved = Path(shutil.move(study.out, study.folder / "moved"))
    (record,) = records.read_records(moved)
    assert record.models == ["LSCLogan"]
    assert all(path.is_file() for path in record.files(moved))
