import re

import nibabel as nib
import numpy as np
import pytest
from markupsafe import Markup

from bids_petquant.reports import viewer
from bids_petquant.reports.charts import Chart, Rule, Series, charts
from bids_petquant.reports.page import facts, figure, guarded, join, notes, render
from bids_petquant.reports.tables import Column, table
from bids_petquant.reports.viewer import Layer, map_viewer

NAMES = ["</script><script>alert(1)</script>", "=1+1", "$x$ & {{ y }}", '"<b>尾状核']


@pytest.fixture
def show(open_page, tmp_path):
    def show(*blocks):
        page = render("base.html.j2", title=NAMES[0])
        path = tmp_path / "page.html"
        path.write_text(page.replace("<footer>", f"<section>{join(blocks)}</section><footer>"))
        return open_page(path)

    return show


def save(path, data, affine):
    nib.save(nib.Nifti1Image(data, affine), path)
    return path


def click(page, plane, right, up):
    """Click at fractions of a plane's width and height; return the value and place shown."""
    frame = page.get_by_label(plane)
    box = frame.bounding_box()
    frame.click(position={"x": right * box["width"], "y": (1 - up) * box["height"]})
    text = page.locator("output").inner_text().replace("\N{MINUS SIGN}", "-")
    return [float(word) for word in re.findall(r"-?[\d.]+", text)]


def test_a_failing_figure_becomes_a_note(caplog):
    def draw():
        raise KeyError("<b>")

    assert guarded("The curve", lambda: Markup("<p>fine</p>")) == "<p>fine</p>"
    note = guarded("The curve", draw)
    assert note.striptags() == "The curve could not be drawn: KeyError: '<b>'"
    assert "<b>" not in note
    assert "The curve could not be drawn" in caplog.text


def test_names_stay_text_in_every_block(show):
    series = [Series([0, 1], [1, 2], name, names=[name, name]) for name in NAMES]
    chart = Chart(NAMES[0], NAMES[2], series, NAMES[1], [Rule("y", 1, NAMES[3])], NAMES[1:3])
    page = show(
        figure(NAMES[0], NAMES[3], charts(chart, choices=NAMES)),
        table([Column(NAMES[0], NAMES, unit=NAMES[3])]),
        notes(NAMES, "warning"),
        facts(dict.fromkeys(NAMES, NAMES[0])),
    )
    for selector in ("option", ".legend span", "td", "li", "dt"):
        assert [text.strip() for text in page.locator(selector).all_text_contents()] == NAMES
    assert set(NAMES) <= set(page.locator("svg text").all_text_contents())
    assert page.title() == page.locator("h4").inner_text() == NAMES[0]


def test_tables_sort_by_value_with_missing_values_last_and_filter(show):
    values = np.array([10, np.nan, -2, 9, 3e-7, *range(20, 30)], float)
    page = show(table([Column("Region", [f"r{i}" for i in range(15)]), Column("BPND", values)]))

    def regions():
        return page.locator("tr:visible td.text").all_inner_texts()

    page.get_by_role("button", name="BPND").click()
    assert regions()[:4] + regions()[-1:] == ["r2", "r4", "r3", "r0", "r1"]
    page.get_by_role("button", name="BPND").click()
    assert regions()[:1] + regions()[-2:] == ["r14", "r2", "r1"]
    page.get_by_label("Filter").fill("R13")
    assert regions() == ["r13"]


def test_charts_show_the_row_that_is_clicked_and_survive_having_no_values(show):
    y = [[1, 2, 3], [5, np.nan, 7], [np.nan] * 3, [4, 4, 4]]
    names = ["a", "b", "empty", "level"]
    chart = Chart("x", "y", [Series([0, 1, 10], y)], log_x=True)
    page = show(charts(chart, choices=names), table([Column("Region", names)]))
    for name, tips in zip(
        names, (["1, 2", "10, 3"], ["10, 7"], [], ["1, 4", "10, 4"]), strict=True
    ):
        page.get_by_role("cell", name=name, exact=True).click()
        assert page.locator("circle title").all_text_contents() == tips


@pytest.mark.parametrize("budget", [10**6, 1500])
def test_the_viewer_shows_the_value_at_the_place_that_it_names(show, tmp_path, monkeypatch, budget):
    monkeypatch.setattr(viewer, "_VOXELS_IN_A_MAP", budget)
    affine = np.array(
        [[-2.0, 0, 0, 20], [0, 2, 0, -24], [0, 0, 3, -18], [0, 0, 0, 1]]
    )  # stored LAS
    data = np.random.default_rng(0).uniform(0, 2, (21, 25, 13)).astype(np.float32)
    page = show(map_viewer([Layer("Map", save(tmp_path / "a.nii.gz", data, affine), "VT", "mL")]))
    for plane, right, up in (("Axial", 0.1, 0.8), ("Coronal", 0.2, 0.9), ("Sagittal", 0.7, 0.7)):
        value, *place = click(page, plane, right, up)
        voxel = np.rint(nib.affines.apply_affine(np.linalg.inv(affine), place)).astype(int)
        assert value == pytest.approx(data[tuple(voxel)], abs=0.011)
        assert np.sign(place[:2]).tolist() == [-1, 1]
    assert place[2] > 0
    assert page.get_by_label("Axial").locator("b").all_inner_texts() == ["L", "R"]
    assert page.locator(".colour-bar").inner_text().startswith("VT (mL)")
    assert ("of the voxels" in page.locator("[data-widget] .muted").inner_text()) == (
        budget == 1500
    )


def test_the_viewer_draws_left_on_the_left_and_keeps_values_beyond_its_colours(show, tmp_path):
    data = np.full((20, 20, 20), np.nan, np.float32)
    data[:10] = 1
    data[0, 19, 10] = 40
    data[19, 0, 0] = data[19, 19, 19] = 0
    page = show(map_viewer([Layer("Map", save(tmp_path / "a.nii.gz", data, np.eye(4)))]))
    red = "(c, x) => c.getContext('2d').getImageData(x, 10, 1, 1).data[0]"
    assert [page.locator("canvas").first.evaluate(red, x) for x in (2, 17)] == [252, 0]
    assert click(page, "Axial", 0.02, 0.98) == [40, 0, 19, 10]
    page.keyboard.press("ArrowUp")
    assert page.locator("output strong").inner_text().strip() == "≈ 1"
    click(page, "Axial", 0.8, 0.5)
    assert page.locator("output strong").inner_text() == "No value"


def test_one_damaged_map_does_not_cost_the_others(tmp_path):
    good = save(tmp_path / "a.nii.gz", np.ones((4, 4, 4), np.float32), np.eye(4))
    (tmp_path / "b.nii.gz").write_text("no image")
    block = map_viewer([Layer("Good", good), Layer("Bad", tmp_path / "b.nii.gz")])
    assert '"name":"Good"' in block
    assert "The map Bad could not be drawn" in block
