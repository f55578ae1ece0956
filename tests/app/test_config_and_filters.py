import re

import numpy as np
import pandas as pd
import pytest

from tests import helpers
from tests.helpers import DURATION, QUICK, START, run, save


def planned(study, *options):
    ran = study.run("--check", "--regions-only", *options)
    return re.findall(r"^(\S+): ready", ran.out, re.MULTILINE)


def test_scan_overrides_tracer_overrides_study_and_the_command_line_overrides_all(study):
    study.add_curves("sub-01")
    study.add_curves("sub-02", TracerName="[11C]DASB")
    study.add_curves("sub-03_ses-a", TracerName="DASB")
    config = study.config(
        'regions-only = true\nt_star = 10\nmodels = "mrtm2"\n'
        "[tracer.dasb]\nt_star = 15\n"
        '[scan."sub-03"]\nt_star = 20\nk2prime = 0.15\n[scan."sub-03_ses-a"]\nt-star = 25\n'
    )
    study.fit(*config)
    assert [study.sidecar("MRTM2", f"sub-0{n}")["TStar"] for n in (1, 2, 3)] == [10, 15, 25]
    study.fit(*config, "--t-star", "5")
    assert [study.sidecar("MRTM2", f"sub-0{n}")["TStar"] for n in (1, 2, 3)] == [5, 5, 5]
    assert study.sidecar("MRTM2", "sub-03")["K2Prime"] == 0.15


def test_corrections_and_excluded_frames_are_applied_recorded_and_replayed(study):
    data = helpers.pet_image()
    data[..., 17] = np.nan
    study.add_image(data=data / 1000, FrameDuration=(START + DURATION).tolist(), Units=None)
    config = study.config(
        '[scan."sub-01"]\nframe_duration_holds_end_times = true\nexclude_frames = [18]\n'
        'sidecar.Units = "kBq/mL"\nsidecar.TimeZero = 10:00:00\n'
    )
    study.fit(*config, "--t-star", "20")
    assert study.kinpar().BPND["Left-Putamen"] == pytest.approx(2.5, abs=0.02)
    assert 18 not in study.sidecar()["FrameNumbers"]
    assert study.sidecar()["SidecarCorrections"].keys() == {"Units", "TimeZero", "FrameDuration"}
    (replay,) = study.out.glob("logs/*_config.toml")
    assert run(study.raw, study.folder / "again", "participant", "--config-file", replay).code == 0
    table = study.output("*kinpar.tsv")
    assert (study.folder / "again" / table.relative_to(study.out)).read_text() == table.read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tstar = 30", "did you mean t_star"),
        ("[tracer.FDG]\nnprocs = 2", "whole run"),
        ("[tracer.rakloprid-x]\nt_star = 2", "matches no scan"),
        ('[scan."sub-1"]\nt_star = 2', "matches no scan"),
        ('[scan."sub-01".sidecar]\nFrameDurations = [1]', "did you mean FrameDuration"),
        ('blood_sidecar.plasma_radioactivty.Units = "Bq/mL"', "did you mean plasma_radioactivity"),
        ("sidecar.ScanStart = nan", "finite"),
        ("t_star = -3", "t_star"),
        ("t_star = true", "t_star"),
        ("psf_fwhm = [4, 5]", "one value, or three"),
        ("weights = “counts”", "not valid TOML"),
        ("exclude_frames = [99]", "there are 23"),
    ],
)
def test_a_faulty_config_is_refused(study, text, words):
    study.add_curves()
    ran = study.run("--regions-only", *QUICK, *study.config(text))
    assert ran.code == 64
    assert words in ran.errors[0]


def test_entity_filters(study):
    scans = [
        "sub-01_ses-a_task-rest_trc-rac_rec-osem_run-01",
        "sub-01_ses-b_trc-11CDASB_rec-fbp",
        "sub-010_ses-a",
    ]
    for scan, tracer in zip(scans, ("raclopride", "DASB", "DASB"), strict=True):
        study.add_curves(scan, TracerName=tracer)
    assert planned(study) == sorted(scans)
    assert planned(study, "--participant-label", "sub-01") == scans[:2]
    assert planned(study, "--session-label", "ses-b") == [scans[1]]
    assert planned(study, "--task-id", "rest") == [scans[0]]
    assert planned(study, "--run-label", "1") == [scans[0]]
    assert planned(study, "--rec-label", "fbp") == [scans[1]]
    assert set(planned(study, "--tracer-label", "dasb")) == set(scans[1:])
    query = save(study.folder / "filter.json", {"pet": {"session": "a", "task": None}})
    assert planned(study, "--bids-filter-file", query) == [scans[2]]


def test_another_participants_broken_files_do_not_matter(study):
    study.add_curves("sub-01")
    save(study.path("sub-010_pet.json"), "{")
    assert study.run("--check", "--regions-only", "--participant-label", "01").code == 0


def test_fdg_with_blood_gets_cmrglc_from_its_own_session_and_skips_stare(study):
    for session in "ab":
        study.add_curves(f"sub-01_ses-{session}", TracerName="FDG", TracerRadionuclide="F18")
        study.add_blood(f"sub-01_ses-{session}")
    table = pd.DataFrame({"participant_id": ["sub-01"], "session_id": ["ses-a"], "glucose": [90]})
    save(study.raw / "participants.tsv", table)
    save(study.raw / "participants.json", {"glucose": {"Units": "mg/dL"}})
    study.fit("--regions-only", "--lumped-constant", "0.8")
    fit = study.kinpar("Patlak", "sub-01_ses-a")
    np.testing.assert_allclose(fit.CMRglc, 100 * fit.Ki * (90 / 18.0156) / 0.8, rtol=1e-6)
    assert "CMRglc" not in study.kinpar("Patlak", "sub-01_ses-b")
    assert list(study.status("sub-01_ses-a")["Skipped"]) == ["STARE"]
