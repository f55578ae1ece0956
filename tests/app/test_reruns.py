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
    study.add_sidecar(Units="nCi/mL")
    study.fit(*options)
    assert (study.kinpar("SUV").SUV / first).to_numpy() == pytest.approx(37)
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
    study.fit("--models", "SRTM", "--ref-region", "Left-Cerebellum-Cortex")
    assert not any("LSCLogan" in name or "highbinding" in name for name in study.outputs())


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
