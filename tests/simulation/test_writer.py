import json
import shutil
import subprocess
import sysconfig

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_petquant.core.errors import UsageError
from bids_petquant.simulation import add_scan, make_demo_study, simulate, small_design


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    pib = simulate(small_design("pib", t1w=True, t1w_voxel_size=3))
    add_scan(root, pib, {"run": "1", "task": "rest", "ses": "a", "sub": "02"}, blood=True)
    fdg = simulate(small_design("fdg", scan_start=-15))
    add_scan(root, fdg, {"sub": "01", "ses": "a", "trc": "FDG"}, blood=True, glucose=6.1)
    return root, pib


def test_the_dataset_is_valid_bids(study):
    validator = shutil.which("bids-validator-deno", path=sysconfig.get_path("scripts"))
    if not validator:
        pytest.skip("bids-validator-deno is not installed")
    run = subprocess.run([validator, study[0], "--ignoreWarnings"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_the_files_hold_the_scan_and_its_truth(study):
    root, scan = study
    stem = "sub-02/ses-a/pet/sub-02_ses-a_task-rest_run-1"
    image = nib.load(root / f"{stem}_pet.nii.gz")
    np.testing.assert_array_equal(image.dataobj, scan.image)
    np.testing.assert_allclose(image.affine, scan.affine)
    sidecar = json.loads((root / f"{stem}_pet.json").read_text())
    np.testing.assert_allclose(sidecar["FrameTimesStart"], scan.frames.start * 60)

    labels = root / "derivatives" / "labels" / f"{stem}_seg-truth_dseg"
    np.testing.assert_array_equal(nib.load(f"{labels}.nii.gz").dataobj, scan.labels)
    assert dict(pd.read_csv(f"{labels}.tsv", sep="\t").values) == scan.names

    blood = pd.read_csv(root / f"{stem}_recording-manual_blood.tsv", sep="\t")
    area = np.trapezoid(blood.plasma_radioactivity * blood.metabolite_parent_fraction, blood.time)
    assert area / 60 == pytest.approx(np.trapezoid(scan.blood.parent, scan.blood.time), rel=0.02)
    participants = pd.read_csv(root / "participants.tsv", sep="\t")
    assert participants.values.tolist() == [["sub-01", 70, 6.1], ["sub-02", 70, 5]]


def test_an_unknown_entity_is_refused(study):
    with pytest.raises(UsageError, match="among sub, ses"):
        add_scan(*study, {"sub": "01", "session": "a"})


def test_the_demo_study_is_written_with_its_truth(tmp_path):
    truth = make_demo_study(tmp_path)
    assert set(truth) == set(tmp_path.glob("sub-*/pet/*_pet.nii.gz"))
    assert {scan.design.tracer for scan in truth.values()} == {"carfentanil", "fdg"}
    assert len({scan.design.psf_fwhm for scan in truth.values()}) == 1
