import gzip
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import requests
from nibabel.affines import from_matvec

from bids_petquant.core.errors import DataError, MissingInputError
from bids_petquant.dataset.atlas import AtlasFiles, default_atlas_files, load_atlas
from bids_petquant.dataset.labels import read_names

NAMES = {3: "Left Cortex", 7: "Right Cortex"}
PREFIX = "tpl-MNI152NLin2009cSym"
ENDINGS = ("res-1_T1w.nii.gz", "res-1_atlas-CerebrA_dseg.nii.gz", "atlas-CerebA_dseg.tsv")


def ball_atlas(folder, relabel=lambda labels: labels, shift=0):
    """A shell of cortex round bright white matter, in a bright scalp, far from the origin."""
    x, y, z = 3.0 * (np.indices((60, 60, 60)) - 29.5)
    radius = np.sqrt(x**2 + y**2 + z**2)
    layer = np.digitize(radius, [55, 66, 74, 80])
    labels = relabel((layer == 1) * np.where(x < 0, 3, 7))
    affine = from_matvec(np.eye(3) * 3, [100, 0, 0])
    paths = [folder / name for name in ("T1w.nii", "dseg.nii", "dseg.tsv")]
    nib.save(nib.Nifti1Image(np.array([900, 600, 80, 1000, 0], np.int16)[layer], affine), paths[0])
    affine[1, 3] += shift
    nib.save(nib.Nifti1Image(labels.astype(np.float32), affine), paths[1])
    return AtlasFiles(*paths, "Ball", "Own"), layer == 0, x


def test_white_matter_is_added_on_each_side(tmp_path):
    files, white, x = ball_atlas(tmp_path)
    atlas = load_atlas(files, NAMES)
    added = {8: "Left-Cerebral-White-Matter", 9: "Right-Cerebral-White-Matter"}
    assert atlas.names == NAMES | added
    assert np.array_equal(atlas.labels.data == 8, white & (x < 0))
    assert np.array_equal(atlas.labels.data == 9, white & (x > 0))


def test_none_is_added_to_an_atlas_that_has_it_or_that_wraps_no_brain(tmp_path):
    own = NAMES | {2: "Cerebral White Matter"}
    assert load_atlas(ball_atlas(tmp_path)[0], own).names == own
    few = ball_atlas(tmp_path, lambda labels: labels * (np.indices(labels.shape)[2] > 47))[0]
    assert load_atlas(few, NAMES).names == NAMES


def test_swapped_sides_and_another_space_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"label 3, Left Cortex, lies .* other side"):
        load_atlas(ball_atlas(tmp_path, lambda labels: labels[::-1])[0], NAMES)
    with pytest.raises(DataError, match="do not lie on the head"):
        load_atlas(ball_atlas(tmp_path, shift=45)[0], NAMES)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty TEMPLATEFLOW_HOME on a machine with no network."""

    def offline(*_, **__):
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "get", offline)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    (tmp_path / PREFIX).mkdir()
    return tmp_path


def test_files_that_are_there_need_no_network_and_no_writing(home):
    paths = [home / PREFIX / f"{PREFIX}_{ending}" for ending in ENDINGS]
    for path in paths:
        path.write_text("content")
    before = sorted(home.rglob("*"))
    files = default_atlas_files()
    assert [files.template, files.labels, files.table] == paths
    assert sorted(home.rglob("*")) == before


def test_offline_is_explained_and_a_later_download_works(home, monkeypatch):
    (home / PREFIX / f"{PREFIX}_{ENDINGS[0]}").touch()  # TemplateFlow's placeholder
    with pytest.raises(MissingInputError, match=r"could not be downloaded.*TEMPLATEFLOW_HOME"):
        default_atlas_files()

    asked, body = [], gzip.compress(b"image")

    def serve(url, **_):
        asked.append(url.rpartition("/")[2])
        return SimpleNamespace(status_code=200, headers={}, iter_content=lambda _: [body])

    monkeypatch.setattr(requests, "get", serve)
    files = default_atlas_files()
    assert asked == [files.template.name, files.labels.name]
    assert files.template.read_bytes() == body
    assert len(read_names(files.table)) == 102
    assert [path.name for path in home.iterdir()] == [PREFIX]
