"""Simulated scans as a PET-BIDS dataset, with their true labels as a derivative."""

import csv
import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from bids_petquant import __version__
from bids_petquant.core.errors import UsageError
from bids_petquant.kinetics.fit import Array
from bids_petquant.simulation.scan import Simulation
from bids_petquant.simulation.tracers import TRACERS

_ENTITIES = ("sub", "ses", "task", "trc", "rec", "run")
_BIDS_VERSION = "1.10.0"
_DOSE = {"C11": 370, "F18": 185}  # MBq

# Seconds: every 5 s over the peak, then ever more rarely.
_SAMPLE_TIMES = np.r_[0:120:5, 120:300:20, 300:600:60, 600:1800:300, 1800:36000:600]

_PARTICIPANT_COLUMNS = {
    "weight": {"Description": "Body weight", "Units": "kg"},
    "glucose": {"Description": "Plasma glucose", "Units": "mmol/L"},
}


def add_scan(
    root: str | PathLike[str],
    scan: Simulation,
    entities: Mapping[str, str],
    *,
    blood: bool = False,
    labels: bool = True,
    weight: float = 70.0,
    glucose: float = 5.0,
) -> Path:
    """Write one scan into a dataset, which is started if need be; return the image's path.

    Parameters
    ----------
    entities
        ``sub``, and any of ``ses``, ``task``, ``trc``, ``rec`` and ``run``.
    blood
        Write noise-free arterial samples.
    labels
        Write the true labels, on the PET's grid, to ``derivatives/labels``.
    weight, glucose
        In kg and mmol/L, for ``participants.tsv``.
    """
    if "sub" not in entities or set(entities) - set(_ENTITIES):
        raise UsageError(f"entities must include sub and be among {', '.join(_ENTITIES)}")
    root = Path(root)
    parts = [f"{key}-{entities[key]}" for key in _ENTITIES if key in entities]
    session = parts[: 1 + ("ses" in entities)]
    stem = Path(*session, "pet", "_".join(parts))

    _describe(root, "Simulated dynamic PET", "raw")
    _add_participant(root, parts[0], weight, glucose)
    path = root / f"{stem}_pet.nii.gz"
    _write_image(path, scan.image, scan.affine)
    _write_json(root / f"{stem}_pet.json", _sidecar(scan, entities))
    if blood:
        _write_blood(root / f"{stem}_recording-manual_blood.tsv", scan)
    if scan.t1w:
        name = Path(*session, "anat", "_".join([*session, "T1w.nii.gz"]))
        _write_image(root / name, np.rint(scan.t1w.image * 4).astype(np.int16), scan.t1w.affine)
    if labels:
        folder = root / "derivatives" / "labels"
        _describe(folder, "True labels of simulated heads", "derivative")
        _write_image(folder / f"{stem}_seg-truth_dseg.nii.gz", scan.labels, scan.affine)
        _write_table(folder / f"{stem}_seg-truth_dseg.tsv", ("index", "name"), scan.names.items())
    return path


def _sidecar(scan: Simulation, entities: Mapping[str, str]) -> dict[str, Any]:
    design, tracer = scan.design, TRACERS[scan.design.tracer]
    task = {"TaskName": entities["task"]} if "task" in entities else {}
    return task | {
        "Manufacturer": "bids-petquant",
        "ManufacturersModelName": "simulator",
        "Units": "Bq/mL",
        "TracerName": tracer.name,
        "TracerRadionuclide": tracer.radionuclide,
        "InjectedRadioactivity": _DOSE[tracer.radionuclide],
        "InjectedRadioactivityUnits": "MBq",
        "InjectedMass": "n/a",
        "InjectedMassUnits": "n/a",
        "SpecificRadioactivity": "n/a",
        "SpecificRadioactivityUnits": "n/a",
        "ModeOfAdministration": "bolus",
        "TimeZero": "10:00:00",
        "ScanStart": design.scan_start,
        "InjectionStart": 0,
        "FrameTimesStart": (scan.frames.start * 60).round(6).tolist(),
        "FrameDuration": (scan.frames.duration * 60).round(6).tolist(),
        "AcquisitionMode": "list mode",
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
        "ReconMethodName": "simulated",
        "ReconMethodParameterLabels": ["none"],
        "ReconFilterType": "none",
        "AttenuationCorrection": "exact",
    }


def _write_blood(path: Path, scan: Simulation) -> None:
    blood, end = scan.blood, round(scan.frames.end[-1] * 60)
    seconds = np.append(_SAMPLE_TIMES[: np.searchsorted(_SAMPLE_TIMES, end)], end)
    metabolised = TRACERS[scan.design.tracer].half_metabolised is not None
    columns = {
        "time": (blood.time * 60, "s"),
        "plasma_radioactivity": (blood.plasma, "Bq/mL"),
        "whole_blood_radioactivity": (blood.whole_blood, "Bq/mL"),
    }
    sidecar: dict[str, Any] = {
        "PlasmaAvail": True,
        "WholeBloodAvail": True,
        "MetaboliteAvail": metabolised,
        "DispersionCorrected": True,
    }
    if metabolised:
        columns["metabolite_parent_fraction"] = (blood.parent_fraction, "unitless")
        sidecar |= {"MetaboliteMethod": "simulated", "MetaboliteRecoveryCorrectionApplied": False}
    rows = np.stack([curve[seconds] for curve, _ in columns.values()], axis=1).round(4)
    _write_table(path, columns, rows.tolist())
    units = {name: {"Units": unit} for name, (_, unit) in columns.items()}
    _write_json(path.with_suffix(".json"), sidecar | units)


def _describe(root: Path, name: str, kind: str) -> None:
    if (root / "dataset_description.json").exists():
        return
    description = {
        "Name": name,
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": kind,
        "GeneratedBy": [{"Name": "bids-petquant", "Version": __version__}],
    }
    _write_json(root / "dataset_description.json", description)
    (root / "README").write_text(f"{name}, made by bids-petquant. No person was scanned.\n")


def _add_participant(root: Path, participant: str, weight: float, glucose: float) -> None:
    path = root / "participants.tsv"
    lines = path.read_text().splitlines()[1:] if path.exists() else []
    rows = {line.split("\t")[0]: line.split("\t") for line in lines}
    rows[participant] = [participant, f"{weight:g}", f"{glucose:g}"]
    _write_table(path, ("participant_id", *_PARTICIPANT_COLUMNS), sorted(rows.values()))
    _write_json(path.with_suffix(".json"), _PARTICIPANT_COLUMNS)


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")


def _write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows([header, *rows])


def _write_image(path: Path, data: Array, affine: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(data, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm", "sec")
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) as file:
        image.to_stream(file)
