"""The Boutiques descriptor that the BIDS execution specification (BEP027) asks for."""

import argparse
import json
from typing import Any

from pydantic.alias_generators import to_pascal

from bids_petquant import __version__
from bids_petquant.core.errors import ExitCode
from bids_petquant.core.settings import Settings

_SPECIFICATION = "2.0"

_RESERVED = {
    "bids_dir": "InputDataset",
    "output_dir": "OutputLocation",
    "level": "AnalysisLevel",
    "participant_label": "SubjectLabel",
    "task_id": "TaskLabel",
    "rec_label": "ReconstructionLabel",
    "run_label": "RunIndex",
    "version": "ToolVersion",
}

# Boutiques wants a File to exist beforehand, which these need not; masks may hold {sub}.
_NOT_FILES = ("output_dir", "work_dir", "ref_mask", "vessel_mask")

_LIMITS = {
    "minimum": "minimum",
    "exclusiveMinimum": "minimum",
    "maximum": "maximum",
    "minItems": "min-list-entries",
    "maxItems": "max-list-entries",
}

_ERRORS = {
    ExitCode.FAILED: "Some scans failed; each one's reason is in its record in logs/.",
    ExitCode.INVALID_BIDS: "The input is not a BIDS dataset.",
    ExitCode.NOTHING_MATCHED: "The filters select no scan.",
    ExitCode.USAGE: "An option is wrong or missing.",
    ExitCode.BAD_DATA: "The data cannot give a number that can be trusted.",
    ExitCode.MISSING_INPUT: "A file that the run needs is not there.",
    ExitCode.CANNOT_WRITE: "A result cannot be written.",
}


def descriptor_json(parser: argparse.ArgumentParser) -> str:
    """Describe every argument of `parser`, with the types and limits that `Settings` gives it."""
    schemas = Settings.model_json_schema()["properties"] | {"config_file": {"format": "path"}}
    actions = sorted(parser._actions, key=lambda action: bool(action.option_strings))
    inputs = [_input(action, schemas.get(action.dest, {})) for action in actions]
    descriptor = {
        "name": parser.prog,
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "custom": {"BIDSAppSpecVersion": _SPECIFICATION},
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [
            {
                "id": "Results",
                "name": "results",
                "description": "A BIDS derivative with tables, maps and reports.",
                "path-template": "[OutputLocation]",
            }
        ],
        "error-codes": [{"code": int(code), "description": text} for code, text in _ERRORS.items()],
    }
    return json.dumps(descriptor, indent=2) + "\n"


def _input(action: argparse.Action, schema: dict[str, Any]) -> dict[str, Any]:
    flag = max(action.option_strings[:2], key=lambda text: text.startswith("--"), default="")
    name = flag.removeprefix("--").replace("-", "_") or action.dest
    key = _RESERVED.get(name, to_pascal(name))
    entry: dict[str, Any] = {
        "id": key,
        "name": name.replace("_", " "),
        "description": action.help,
        "value-key": f"[{key}]",
        "optional": bool(flag),
    }
    if flag:
        entry["command-line-flag"] = flag
    if action.nargs == 0:
        return entry | {"type": "Flag"}
    entry |= _value(schema)
    if action.nargs == "+":
        entry["list"] = True
    if action.dest == "bids_dir":
        entry |= {"list": True, "min-list-entries": 1, "max-list-entries": 1}
    if action.dest in _NOT_FILES:
        entry["type"] = "String"
    if action.choices:
        entry["value-choices"] = list(action.choices)
    return entry


def _value(schema: dict[str, Any]) -> dict[str, Any]:
    """A JSON schema in Boutiques' terms. What may be a number or a word is a String."""
    kinds = [kind for kind in schema.get("anyOf", [schema]) if kind.get("type") != "null"]
    if len(kinds) > 1:
        return {"type": "String"}
    (kind,) = kinds
    limits = {ours: kind[theirs] for theirs, ours in _LIMITS.items() if theirs in kind}
    if kind.get("type") == "array":
        return _value(kind.get("items") or kind["prefixItems"][0]) | limits
    if kind.get("type") in ("number", "integer"):
        exclusive = {"exclusive-minimum": True} if "exclusiveMinimum" in kind else {}
        return {"type": "Number", "integer": kind["type"] == "integer"} | limits | exclusive
    if choices := [kind["const"]] if "const" in kind else kind.get("enum"):
        return {"type": "String", "value-choices": choices}
    return {"type": "File" if kind.get("format") == "path" else "String"}
