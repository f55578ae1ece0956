"""Files as people, Windows and spreadsheets save them: the same values, or a clear refusal."""

import json

import numpy as np
import pytest

from bids_petquant.core.errors import DataError
from bids_petquant.core.fingerprint import fingerprint
from bids_petquant.dataset.labels import read_names
from bids_petquant.dataset.participants import find_measurement
from bids_petquant.dataset.units import unit_factor
from bids_petquant.planning.config import load_settings
from bids_petquant.planning.scans import plan_scans
from tests import helpers
from tests.helpers import save


def lines(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def cells(change):
    return lines(lambda line: "\t".join(map(change, line.split("\t"))))


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def reversed_rows(text):
    first, *rows = text.splitlines()
    return "\n".join([first, *rows[::-1]])


ANY_TEXT = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
}
TABLES = ANY_TEXT | {
    "CR": lambda text: text.replace("\n", "\r"),
    "commas": lambda text: text.replace("\t", ","),
    "semicolons": lambda text: text.replace("\t", ";"),
    "quotes": cells(lambda cell: f'"{cell}"'),
    "padding": cells(lambda cell: f" {cell}\u00a0"),
    "empty columns and rows": lambda text: lines(lambda line: f"\t{line}\t\t")(text + "\t\n"),
    "rows in another order": reversed_rows,
}
REFUSED = {
    "a title": (lambda text: "Exported 1 May\n" + text, "line"),
    "a repeated column": (lines(lambda line: line + "\t" + line.split("\t")[0]), "two columns"),
    "an open quote": (lambda text: text + '"5\t', "cannot be read"),
}


@pytest.fixture
def files(study):
    study.add_curves(TracerName="FDG")
    study.add_blood()
    save(study.raw / "participants.tsv", "participant_id\tglucose\nsub-01\t5.5\nsub-02\t4.5\n")
    save(study.raw / "participants.json", {"glucose": {"Units": "mmol/L"}})
    study.path("sub-01_pet.json").write_text(
        json.dumps(helpers.SIDECAR | {"TracerName": "FDG"}, indent=1)
    )
    return {
        "sidecar": study.path("sub-01_pet.json"),
        "blood": study.path("sub-01_recording-manual_blood.tsv"),
        "curves": study.path("sub-01_seg-test_tacs.tsv", study.derived),
        "participants": study.raw / "participants.tsv",
        "config": study.config("regions_only = true\n[tracer.FDG]\nt_star = 20\n")[1],
    }


def read(study):
    """Everything that planning reads from the files, or its problems."""
    given = {"bids_dir": study.raw, "output_dir": study.out, "level": "participant"}
    more = {"derivatives": [study.derived], "models": ["Patlak"]}
    (scan,) = plan_scans(load_settings(given | more, study.folder / "config.toml"))
    problems = [*map(str, scan.problems.errors), *scan.problems.warnings]
    return problems or fingerprint(scan.plan.pet.tables, scan.plan.blood.recordings, scan.plan.jobs)


def resave(path, change):
    path.write_bytes(change(path.read_text()).encode())


@pytest.mark.parametrize("kind", ["sidecar", "config", "blood", "curves", "participants"])
def test_a_file_saved_again_reads_the_same(study, files, kind):
    clean, text = read(study), files[kind].read_text()
    assert isinstance(clean, str)
    for name, change in (TABLES if files[kind].suffix == ".tsv" else ANY_TEXT).items():
        files[kind].write_bytes(change(text).encode())
        assert read(study) == clean, name


@pytest.mark.parametrize("kind", ["blood", "curves", "participants"])
def test_an_ambiguous_table_is_refused_with_the_cause(study, files, kind):
    text = files[kind].read_text()
    changes = REFUSED | {"decimal commas": (lambda text: text.replace(".", ","), "decimal point")}
    for name, (change, words) in changes.items():
        files[kind].write_text(change(text))
        assert words in str(read(study)), name
        assert files[kind].name in str(read(study)), name
    files[kind].write_text(text, encoding="utf-16")
    assert "not UTF-8" in str(read(study))


def test_untidy_blood_reads_the_same(study, files):
    clean, table = read(study), helpers.blood_table()
    table = table.iloc[[*range(len(table)), 5, 0, 0]].iloc[:, ::-1].reset_index(drop=True)
    table.loc[len(table)] = [np.nan, np.nan, np.nan, 77.0]
    table = table.assign(venous_plasma_radioactivity=1.0, note="ok")
    study.add_blood(table=table.rename(columns={"time": "Time"}))
    study.add_blood(table=helpers.blood_table() * 2, recording="manualvenous")
    assert read(study) == clean


def test_numbers_in_quotes_and_older_column_names(study, files):
    clean = read(study)
    quoted = {"FrameDuration": [str(d) for d in helpers.DURATION], "InjectionStart": "0"}
    study.add_sidecar(TracerName="FDG", ImageDecayCorrected="true", InjectedMass="n/a", **quoted)
    older = header(
        lambda h: h.replace("frame_start", "FrameTimesStart").replace("frame_end", "FrameTimesEnd")
    )
    resave(files["curves"], older)
    assert read(study) == clean


def test_a_curve_table_must_have_the_scans_frames(study, files):
    save(files["curves"], helpers.curve_table().iloc[:-1])
    assert "has 22 rows" in str(read(study))
    save(files["curves"], helpers.curve_table().eval("frame_start = frame_start / 60"))
    assert "no frame of the raw scan" in str(read(study))


@pytest.mark.parametrize("change", TABLES.values(), ids=TABLES)
def test_a_label_table_saved_again_reads_the_same(tmp_path, change):
    text = "index\tname\themi\n0\tBackground\tn/a\n8.0\tPutamen\tL\n47\tPutamen\tR\n3\tPons\t\n"
    path = save(tmp_path / "dseg.tsv", text)
    resave(path, change)
    assert read_names(path) == {3: "Pons", 8: "Left Putamen", 47: "Right Putamen"}


@pytest.mark.parametrize(
    ("text", "words"),
    [("index\tname\n1\ta\n1\tb\n", "second name"), ("index\tname\n1.5\ta\n", "whole number")],
)
def test_a_faulty_label_table(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        read_names(save(tmp_path / "dseg.tsv", text))


def test_glucose_needs_its_unit_and_its_session(tmp_path):
    scan = {"sub": "01", "ses": "a"}
    save(tmp_path / "sub-01" / "sub-01_sessions.tsv", "session_id\tglucose\nses-a\t5\nses-b\tn/a\n")
    with pytest.raises(DataError, match="no unit is stated"):
        find_measurement(tmp_path, scan, "glucose")
    save(tmp_path / "sessions.json", {"glucose": {"Units": "millimoles per litre"}})
    assert find_measurement(tmp_path, scan, "glucose").value == 5
    assert find_measurement(tmp_path, scan | {"ses": "b"}, "glucose") is None


def test_glucose_of_a_public_dataset(real_data):
    root = real_data / "sidecars" / "ds004513"
    assert find_measurement(root, {"sub": "s007", "ses": "open"}, "glucose").value == 5.3
    assert find_measurement(root, {"sub": "s007", "ses": "closed"}, "glucose") is None


@pytest.mark.parametrize(
    ("unit", "kind", "factor"),
    [
        ("Bq/ml", "concentration", 1),
        ("kBq / cm^3", "concentration", 1e3),
        ("kilobecquerel per millilitre", "concentration", 1e3),
        ("uCi/cc", "concentration", 37e3),
        ("Mbq", "activity", 1e6),
        ("mCi", "activity", 37e6),
        ("minutes", "time", 60),
        ("kilograms", "mass", 1),
    ],
)
def test_units(unit, kind, factor):
    assert unit_factor(unit, kind) == factor
