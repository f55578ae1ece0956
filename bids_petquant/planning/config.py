"""Settings from the command line and a TOML file, and those that hold for one scan."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bids_petquant.core.errors import PetQuantError, UsageError
from bids_petquant.core.settings import ScanSettings, Settings
from bids_petquant.core.tracers import TRACERS, find_tracer
from bids_petquant.dataset.acquisition import CORRECTABLE
from bids_petquant.dataset.layout import RawScan
from bids_petquant.dataset.names import RAW_ENTITIES, Entities, applies, parse_entities
from bids_petquant.dataset.text import read_text

_POSITIONAL = ("bids_dir", "output_dir", "level")
_SECTIONS = ("tracer", "scan")
_BLOOD_FIELDS = (
    "time plasma_radioactivity whole_blood_radioactivity metabolite_parent_fraction "
    "MetaboliteAvail DispersionCorrected DispersionConstant DecayCorrectionTime"
)
_CORRECTIONS = {"sidecar": CORRECTABLE, "blood_sidecar": frozenset(_BLOOD_FIELDS.split())}


def load_settings(given: Mapping[str, Any], config_file: Path | None = None) -> Settings:
    """The settings of a run. What is `given` overrides every part of the config file."""
    stored: dict[str, Any] = {}
    if config_file:
        stored = _read_config(config_file)
        positional = {key: given[key] for key in _POSITIONAL}
        checked = _validate(stored | positional, config_file)
        stored = checked.model_dump(exclude_unset=True, exclude=set(_POSITIONAL))
        for section in _SECTIONS:
            for name, fields in stored.get(section, {}).items():
                stored[section][name] = {k: v for k, v in fields.items() if k not in given}
    return _validate(stored | dict(given), None)


def settings_for(settings: Settings, entities: Entities, tracer: str | None) -> ScanSettings:
    """The study's settings, then the tracer's, then those of ever closer ``[scan]`` sections."""
    fields = {name: getattr(settings, name) for name in ScanSettings.model_fields}
    layers = [s for name, s in settings.tracer.items() if find_tracer(name).name == tracer]
    names = sorted(settings.scan, key=lambda name: len(parse_entities(name)))
    layers += [settings.scan[name] for name in names if applies(parse_entities(name), entities)]
    for layer in layers:
        for name in layer.model_fields_set:
            value = getattr(layer, name)
            fields[name] = fields[name] | value if name in _CORRECTIONS else value
    return ScanSettings.model_construct(**fields)


def check_sections(settings: Settings, scans: list[RawScan], tracers: set[str | None]) -> None:
    """Refuse a section that can apply to nothing, since it would be ignored in silence.

    `scans` are all those of the participants that were indexed.
    """
    indexed = {scan.entities.get("sub") for scan in scans}
    for name in settings.scan:
        entities = parse_entities(name)
        subject = entities.get("sub")
        elsewhere = (settings.bids_dir / f"sub-{subject}").is_dir() and subject not in indexed
        elsewhere |= subject is None and bool(settings.participant_label)
        known = set(entities) <= set(RAW_ENTITIES) and all(entities.values())
        if not (known and (elsewhere or any(applies(entities, s.entities) for s in scans))):
            raise UsageError(
                f'[scan."{name}"] in the config file matches no scan; name one by its entities, '
                f"such as {scans[0].name}"
            )
    usual = [tracer.name.casefold() for tracer in TRACERS]
    for name in settings.tracer:
        if (tracer := find_tracer(name)) in TRACERS or tracer.name in tracers:
            continue
        # Another participant's scan may have this tracer, unless all were read or it is misspelt.
        near = difflib.get_close_matches(tracer.name, usual, 1, 0.85)
        if near or not (settings.participant_label or None in tracers):
            raise UsageError(f"[tracer.{name}] in the config file matches no scan's TracerName")


def replay_config(settings: Settings) -> str:
    """A config file that repeats this run."""
    fields = settings.model_dump(mode="json", exclude_unset=True, exclude=set(_POSITIONAL))
    return tomli_w.dumps({key: value for key, value in fields.items() if value is not None})


def _read_config(path: Path) -> dict[str, Any]:
    try:
        fields = _underscored(tomllib.loads(read_text(path)), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "put text in straight quotes, and Windows paths in single ones"
        raise UsageError(f"is not valid TOML ({error}); {hint}", path) from None
    except PetQuantError as error:
        raise UsageError(error.message, path, error.field) from None
    for key in set(_POSITIONAL) & set(fields):
        raise UsageError("belongs on the command line; remove it", path, key)
    for section in _SECTIONS:
        if isinstance(fields.get(section), dict):
            fields[section] = {name: _underscored(t, path) for name, t in fields[section].items()}
    return fields


def _underscored(table: Any, path: Path) -> Any:
    """Keys may be spelt as options are, with hyphens."""
    if not isinstance(table, dict):
        return table
    table = {key.replace("-", "_"): value for key, value in table.items()}
    for name, known in _CORRECTIONS.items():
        for field, value in table[name].items() if isinstance(table.get(name), dict) else ():
            if field not in known:
                raise UsageError(f"is not a field that is read{_near(field, known)}", path, field)
            if name == "blood_sidecar" and isinstance(value, dict) and set(value) != {"Units"}:
                raise UsageError("only the Units of a column can be corrected", path, field)
            try:
                # As JSON would hold it: a time of day becomes text.
                table[name][field] = json.loads(json.dumps(value, default=str, allow_nan=False))
            except ValueError:
                raise UsageError("must be finite", path, field) from None
    return table


def _validate(fields: dict[str, Any], config_file: Path | None) -> Settings:
    context = {"folder": config_file.parent} if config_file else None
    try:
        return Settings.model_validate(fields, context=context)
    except ValidationError as error:
        first = error.errors()[0]
        depth = 3 if first["loc"][0] in _SECTIONS else 1
        where = ".".join(map(str, first["loc"][:depth]))
        alike = [e for e in error.errors() if e["loc"][:depth] == first["loc"][:depth]]
        message = ", or ".join(dict.fromkeys(map(_explain, alike)))
        option = where if config_file else "--" + where.replace("_", "-")
        raise UsageError(message, config_file, option) from None


def _explain(error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        key, whole_run = str(error["loc"][-1]), set(Settings.model_fields)
        if key in whole_run:
            return "holds for the whole run; move it to the top of the file"
        return f"is not a setting{_near(key, whole_run)}"
    if error["type"] == "value_error":
        return error["msg"].removeprefix("Value error, ")
    if error["type"] in ("missing", "too_long"):
        return "give two values"
    if error["type"] == "string_pattern_mismatch":
        return f"{error['input']!r} is not valid here; see --help"
    return error["msg"].replace("Input", repr(error["input"]), 1)


def _near(word: str, known: set[str] | frozenset[str]) -> str:
    near = difflib.get_close_matches(word, sorted(known), n=1)
    return f"; did you mean {near[0]}?" if near else ""
