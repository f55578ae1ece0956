import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from bids_petquant.core.errors import MissingInputError
from bids_petquant.core.models import MODELS
from bids_petquant.imaging.resample import Volume
from bids_petquant.reports.participant import fits, write_participant_report
from bids_petquant.reports.slices import AXIAL, Cut, mosaic
from bids_petquant.simulation import add_scan, simulate, small_design
from tests import helpers
from tests.helpers import BPND, NAMES, QUICK, Study, pet_image, read_tsv, save

HOSTILE = {10: "<script>alert(1)</script>", 1028: "=1+1 $x$"}
BUT_STARE = [label for label in MODELS if label != "STARE"]
PLOTTED = ("LSCLogan", "PatlakRef", "Logan", "Patlak")


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """One scan with maps and blood, and one that fails."""
    study = Study(tmp_path_factory.mktemp("report"))
    study.add_image("sub-01_ses-a", pet_image(0.02).astype(np.float32))
    study.add_labels("sub-01_ses-a", names=NAMES | HOSTILE)
    study.add_blood("sub-01_ses-a")
    study.add_image("sub-01_ses-b", Units="<b>furlongs</b>")
    assert study.run("--no-motion-correction", "--models", *PLOTTED, "SUVR").code == 1
    return study


@pytest.fixture
def copy(done, study):
    shutil.copytree(done.out, study.out)
    return study


def redraw(study):
    return write_participant_report(study.out, "01").read_text()


def section(page, title):
    return page.locator("section", has=page.locator("h3", has_text=re.compile(f"^{title} ")))


def drawn(text):
    """The description of each group of charts on a page."""
    found = re.findall(r'data-widget="charts"><script[^>]*>(.*?)</script>', text)
    return [json.loads(group) for group in found]


def test_the_verdict_and_the_errors_come_first(done, open_page):
    page = open_page(done.out / "sub-01.html")
    first = page.locator("main section").first
    assert first.locator(".verdict").inner_text() == "1 of 2 scans gave no results."
    assert (
        first.locator(".notes.error li").all_inner_texts() == done.status("sub-01_ses-b")["Errors"]
    )
    assert page.locator(".failure").count() == 0
    assert page.locator("#sub-01_ses-b table").count() == 0
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.evaluate("[...document.links].every((a) => document.querySelector(a.hash))")


def test_tables_charts_and_the_viewer_show_the_results_under_the_users_names(done, open_page):
    page = open_page(done.out / "sub-01.html")
    model = section(page, "LSCLogan")
    rows = model.locator("tbody tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    shown = {row[0]: float(row[1]) for row in rows}
    assert shown[HOSTILE[10]] == pytest.approx(BPND["Left-Thalamus"], abs=0.03)
    assert shown[HOSTILE[1028]] == pytest.approx(BPND["ctx-lh-superiorfrontal"], abs=0.03)
    assert shown["striatum"] == pytest.approx(done.kinpar().BPND["striatum"], abs=0.005)

    model.get_by_role("cell", name=HOSTILE[10]).click()
    last = model.locator(".chart").first.locator(".points title").last.text_content()
    expected = [57.5, helpers.curve("Left-Thalamus")[-1] / 1000]
    assert [float(word) for word in last.split(",")] == pytest.approx(expected, rel=0.02)

    maps = section(page, "Maps")
    axial = maps.get_by_label("Axial")
    box = axial.bounding_box()
    axial.click(position={"x": 0.28 * box["width"], "y": 0.33 * box["height"]})
    for layer, low, high in (("BPND", 2.2, 2.8), ("BPND, standard error", 0.005, 0.2)):
        maps.get_by_label("Map", exact=True).select_option(label=f"LSCLogan {layer}")
        value, region, _ = maps.locator("output > *").all_inner_texts()
        assert region == "Left-Putamen"
        assert low < float(value.split("≈")[1]) < high
    maps.get_by_label("Map", exact=True).select_option(label="Logan VT")
    assert maps.locator(".colour-bar").inner_text().startswith("VT (mL/cm³)")


def test_each_plot_is_the_one_that_was_fitted(done):
    plots = [
        (group["choices"].index("Left-Putamen"), chart)
        for group in drawn((done.out / "sub-01.html").read_text())
        for chart in group["charts"]
        if chart["title"].endswith(" plot")
    ]
    for label, (row, chart) in zip(PLOTTED, plots, strict=True):
        _, points, line = ((series["x"][row], series["y"][row]) for series in chart["series"])
        fit = done.kinpar(label).loc["Left-Putamen"]
        slope = fit["DVR" if label == "LSCLogan" else MODELS[label].outcome]
        assert len(points[0]) == len(done.sidecar(label)["FramesUsed"])
        assert np.polyfit(*points, 1) == pytest.approx([slope, fit.intercept], rel=0.01)
        assert np.polyfit(*line, 1) == pytest.approx([slope, fit.intercept], rel=0.01)


def test_the_methods_state_and_cite_only_what_ran(done):
    text = (done.out / "sub-01.html").read_text().partition('<div class="methods">')[2]
    text = text.partition("</div>")[0]
    cited = {MODELS[label].citation for label in (*PLOTTED, "SUVR", "MRTM1")}
    assert set(re.findall("<li>(.*?)</li>", text)) == cited
    assert f"k2′ = {done.sidecar()['K2Prime']:.3g} /min" in text
    assert f"t* = {done.sidecar()['TStar']:.3g} min" in text
    assert f"{done.sidecar('Logan')['InputFunction']['ManualSamples']} manual samples" in text
    assert "not corrected for head motion" in text
    assert not re.search("registered|STARE|partial volume", text)


@pytest.mark.parametrize(
    "damaged", ["*ses-a_petref.nii.gz", "*test_tacs.tsv", "*LSCLogan_meas-BPND_mimap.json"]
)
def test_a_damaged_file_costs_only_its_figures(copy, damaged):
    for path in copy.out.glob(f"sub-01/**/{damaged}"):
        path.write_text("damaged")
    text = redraw(copy)
    assert "of this report could not be drawn" in text
    assert f"Left-Putamen<td>{copy.kinpar().BPND['Left-Putamen']:.2f}" in text


def test_results_of_an_unfinished_run_are_not_shown(copy):
    status = copy.status("sub-01_ses-a") | {"Status": "incomplete"}
    save(copy.out / "logs" / "sub-01_ses-a_status.json", status)
    text = redraw(copy)
    assert "2 of 2 scans gave no results" in text
    assert "Left-Putamen" not in text
    with pytest.raises(MissingInputError, match="no results for sub-02"):
        write_participant_report(copy.out, "02")


def test_a_large_atlas_keeps_its_table_and_thins_its_charts(copy, monkeypatch):
    monkeypatch.setattr(fits, "_MOST_POINTS", 250)
    text = redraw(copy)
    assert {len(group["choices"]) for group in drawn(text)} == {0, 2}
    assert "only the 2 highest regions are drawn" in text
    assert "Right-Cerebellum-Cortex<td>" in text


def test_a_report_needs_no_home_and_no_heavy_library_and_is_the_same_again(done, copy):
    script = (
        "import pathlib, sys; from bids_petquant.reports import participant;"
        "participant.write_participant_report(pathlib.Path(sys.argv[1]), '01');"
        "print(*{'matplotlib', 'nilearn', 'pandas', 'scipy.ndimage'} & set(sys.modules), end='')"
    )
    home = copy.folder / "missing"
    command = [sys.executable, "-W", "error", "-c", script, copy.out]
    ran = subprocess.run(command, env=os.environ | {"HOME": str(home)}, capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr, home.exists()) == (0, b"", b"", False)
    assert (copy.out / "sub-01.html").read_text() == (done.out / "sub-01.html").read_text()


def test_every_model_of_regional_curves_is_drawn_on_the_injections_clock(study, open_page):
    table = helpers.curve_table()
    table[["frame_start", "frame_end"]] += 120
    late = {"InjectionStart": 120, "ImageDecayCorrectionTime": 120, "ScanStart": 120}
    study.add_curves(table=table, FrameTimesStart=table.frame_start.tolist(), **late)
    study.add_blood(table=helpers.blood_table().eval("time = time + 120"))
    study.fit(
        "--regions-only", "--body-weight", "70", "--exclude-frames", "14", "--models", *BUT_STARE
    )
    text = redraw(study)
    page = open_page(study.out / "sub-01.html")
    assert page.locator(".failure").count() == 0
    assert page.locator("h4", has_text="Regional fits").count() == len(BUT_STARE)
    assert "left out 1 frame (14)" in text
    charts = {chart["title"]: chart for group in drawn(text) for chart in group["charts"]}
    assert charts["The whole scan"]["series"][0]["x"][-1] == 57.5
    samples = charts["The peak"]["series"][0]
    assert samples["x"][np.argmax(samples["y"])] == pytest.approx(0.58, abs=0.1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--k2prime", "paper"), "over its own voxels, slice by slice"),
        (("--k2prime", "none"), "no k2′ term"),
        (("--ref-region", "Left-Putamen"), "k2′ could not be estimated"),
        (("--pvc", "gtm", "--psf-fwhm", "4"), "geometric transfer matrix"),
        (("--models", *BUT_STARE, "--body-weight", "70"), "only each one"),
    ],
)
def test_options_reach_the_report(study, options, words):
    study.add_image(data=pet_image(0.02).astype(np.float32))
    if "--models" in options:
        study.add_blood()
    study.fit(*options)
    text = redraw(study)
    assert words in text
    assert "of this report could not be drawn" not in text


def test_a_static_scan_has_a_report(study):
    data = pet_image()[..., -1].astype(np.float32)
    study.add_image(data=data, FrameTimesStart=[3300], FrameDuration=[300])
    study.fit()
    text = redraw(study)
    assert "of this report could not be drawn" not in text
    assert "between 55 and 60 min" in text


def test_stare_and_motion(tmp_path, open_page):
    raw, out = tmp_path / "raw", tmp_path / "out"
    scan = simulate(small_design("fdg", seed=3, noise=0.02, motion=(3, 2)))
    add_scan(raw, scan, {"sub": "01"})
    options = ["--derivatives", f"labels={raw / 'derivatives' / 'labels'}", *QUICK[2:]]
    options += ["--psf-fwhm", *scan.design.psf_fwhm]
    assert helpers.run(raw, out, "participant", *options).code == 0
    page = open_page(out / "sub-01.html")
    assert page.locator(".failure").count() == 0
    assert section(page, "Vessels and rotations").locator(".tile").count() == 3
    charts = [c for group in drawn((out / "sub-01.html").read_text()) for c in group["charts"]]
    rotations = next(chart for chart in charts if chart["categories"])
    ki = read_tsv(next(out.rglob("*_kinpar.tsv"))).set_index("name").Ki[rotations["categories"]]
    assert rotations["series"][-1]["y"] == pytest.approx(ki.tolist(), rel=1e-3)
    turns = next(chart for chart in charts if chart["y_label"] == "Rotation (degrees)")
    pitch = np.degrees(read_tsv(next(out.rglob("*_timeseries.tsv"))).rot_x)
    assert turns["series"][0]["y"] == pytest.approx(pitch.tolist(), abs=1e-3)
    assert "Bartlett" in section(page, "Methods").inner_text()


def test_a_registration_is_shown_with_its_score(copy):
    name = "sub-01_ses-a_desc-coreg_T1w"
    save(copy.path(f"{name}.nii.gz", copy.out), helpers.label_image())
    save(copy.path(f"{name}.json", copy.out), {"Registration": {"PETToTemplate": 0.81}})
    status = copy.status("sub-01_ses-a")
    status["Parts"]["data"]["Files"] += [f"{name}.nii.gz", f"{name}.json"]
    save(copy.out / "logs" / "sub-01_ses-a_status.json", status)
    text = redraw(copy)
    assert "The template, registered to the PET" in text
    assert "<dt>Score, PET to template</dt><dd>0.81</dd>" in text


def test_slices_have_left_on_the_left_front_at_the_top_and_their_true_shape():
    data = np.zeros((10, 10, 3))
    data[1:4, 6:9] = 5  # left and in front
    block = mosaic(Volume(data, np.diag([2.0, 1, 1, 1])), data > 0, [[Cut(AXIAL, 1)]], {})
    grey, lines = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(png))))
        for png in re.findall(r'base64,([^"]*)', block)
    )
    assert lines.shape[1] == 2 * lines.shape[0]
    for picture in (grey, lines):
        centre = (np.argwhere(picture).mean(axis=0) + 0.5) / picture.shape
        assert centre == pytest.approx([0.25, 0.25], abs=0.01)
    assert "<b>L</b><b>R</b>" in block
