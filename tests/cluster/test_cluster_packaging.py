"""The Boutiques descriptor, the pinned requirements and the citation."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bids_petquant import __version__
from bids_petquant.cli.boutiques import descriptor_json
from bids_petquant.cli.main import main
from bids_petquant.cli.parser import build_parser
from bids_petquant.core.errors import ExitCode

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def descriptor():
    return json.loads(descriptor_json(build_parser()))


@pytest.fixture(scope="module")
def inputs(descriptor):
    return {entry["id"]: entry for entry in descriptor["inputs"]}


def test_the_option_prints_the_descriptor(descriptor, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--bids-exec-spec"])
    assert json.loads(capsys.readouterr().out) == descriptor


def test_it_has_what_the_execution_specification_requires(descriptor, inputs):
    assert descriptor["command-line"].startswith(
        "bids-petquant [InputDataset] [OutputLocation] [AnalysisLevel] "
    )
    assert {"Help", "ToolVersion", "SubjectLabel"} <= set(inputs)
    assert {"subject", "dataset"} <= set(inputs["AnalysisLevel"]["value-choices"])
    assert {entry["code"] for entry in descriptor["error-codes"]} == set(ExitCode) - {0}


def test_every_argument_is_described_once(inputs):
    actions = build_parser()._actions
    flags = {entry.get("command-line-flag") for entry in inputs.values()}
    assert len(inputs) == len(actions)
    assert all(len(flags & set(a.option_strings)) == 1 for a in actions if a.option_strings)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("TStar", {"type": "Number", "integer": False, "minimum": 0, "optional": True}),
        ("Nprocs", {"type": "Number", "integer": True, "exclusive-minimum": True}),
        ("Window", {"type": "Number", "list": True, "max-list-entries": 2}),
        ("K2Prime", {"type": "String"}),
        ("Weights", {"value-choices": ["uniform", "duration", "counts"]}),
        ("ConfigFile", {"type": "File"}),
        ("NoReport", {"type": "Flag", "command-line-flag": "--no-report"}),
    ],
)
def test_types_come_from_the_settings(inputs, key, expected):
    assert {name: inputs[key][name] for name in expected} == expected


def test_the_pins_satisfy_the_projects_dependencies():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__
