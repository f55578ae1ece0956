import re
from urllib.parse import unquote

import numpy as np
import pytest

from benchmarks.group_study import MadeStudy
from bids_petquant.workflows.group import run_group

SCRIPT = "<script>alert(1)</script>"
REGIONS = (SCRIPT, "=1+1", "putamen", "thalamus")
SUBJECTS = ("<script>", "=1+1", "03", "04", "05", "06")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    made, rng = MadeStudy(tmp_path_factory.mktemp("group")), np.random.default_rng(0)
    made.participants(SUBJECTS, group=["=1+1", SCRIPT] * 3, age=[-1.5, 2, 3, 5, 4, 9])
    for subject in SUBJECTS:
        for session, gain in (("baseline", 1), ("blocked", 0.5)):
            scan, values = f"sub-{subject}_ses-{session}", gain * rng.normal([1, 2, 3, 4], 0.05)
            made.fit(scan, dict(zip(REGIONS, values, strict=True)))
            made.fit(scan, dict(zip(REGIONS, values / 0.9, strict=True)), "SRTM")
            made.map(scan, rng.normal(2 * gain, 0.01, (12, 12, 12)))
        (made.out / f"sub-{subject}.html").write_text("<title>Participant</title>")
    made.record("sub-07_ses-baseline", status="failed", errors=[f"{SCRIPT} is no region"])
    run_group(made.settings(formula="session + group + age", paired=True), print)
    return made


def test_the_group_report_shows_the_results_and_names_stay_text(study, open_page):
    page = open_page(study.group / "group.html")
    assert not page.locator(".failure").count()
    first = page.locator("#scans tbody tr").first.inner_text()
    assert re.match(rf"sub-07_ses-baseline.*failed.*{re.escape(SCRIPT)} is no region", first, re.S)
    results = page.locator("#results-1")
    assert set(REGIONS) <= set(results.locator("svg text").all_text_contents())
    assert f"group: =1+1 - {SCRIPT}" in results.locator("h4").all_inner_texts()
    tiles = {
        tile.locator("dt").inner_text(): tile.locator("dd").inner_text()
        for tile in reversed(results.locator(".facts div").all())
    }
    assert tiles["Significant regions"] == "4 of 4"
    assert float(tiles["Median change"].rstrip("%")) == pytest.approx(-50, abs=1)
    assert tiles["Slope"] == "0.900"


def test_the_group_report_links_to_each_participant(study, open_page):
    page = open_page(study.group / "group.html")
    links = page.locator("#scans a").evaluate_all("links => links.map(link => link.pathname)")
    assert {*map(unquote, links)} == {str(study.out / f"sub-{s}.html") for s in SUBJECTS}
    assert page.locator("nav a").evaluate_all(
        "all => all.every(a => document.querySelector(a.hash))"
    )


def test_the_group_viewer_shows_each_map_s_value(study, open_page):
    page = open_page(study.group / "group.html")
    viewer = page.locator("[data-widget=viewer]")
    for layer, expected in {
        "Mean of 6 scans, ses-baseline": 2,
        "Mean of 6 scans, ses-blocked": 1,
        "session: blocked - baseline, effect": -1,
    }.items():
        viewer.locator("select").first.select_option(label=layer)
        viewer.get_by_label("Axial").click()
        text = viewer.locator("output strong").inner_text().replace("\N{MINUS SIGN}", "-")
        assert float(re.findall(r"-?[\d.]+", text)[0]) == pytest.approx(expected, abs=0.03)


def test_a_damaged_table_costs_only_its_own_figure(study):
    (table,) = study.group.glob("*LSCLogan*_retest.tsv")
    report = study.group / "group.html"
    kept, before = table.read_bytes(), report.read_text()
    table.write_text("")
    run_group(study.settings(reports_only=True), print)
    damaged = report.read_text()
    table.write_bytes(kept)
    run_group(study.settings(reports_only=True), print)
    assert damaged.count("could not be drawn: ") == before.count("could not be drawn: ") + 1
    assert "LSCLogan against SRTM" in damaged
    assert report.read_text() == before
