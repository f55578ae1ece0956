"""Participant-level results with chosen values, written without fitting anything."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np

from bids_petquant.core.models import MODELS
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.names import format_entities, parse_entities, pet_folder
from bids_petquant.dataset.records import Part, Record, record_path
from bids_petquant.dataset.writing import write_json, write_table


class MadeStudy:
    """A raw dataset of sidecars in ``root/raw``, and its results in ``root/out``."""

    def __init__(self, root):
        self.raw, self.out = Path(root) / "raw", Path(root) / "out"
        self.group = self.out / "group"
        self.records = {}
        write_json(self.raw / "dataset_description.json", {"Name": "Made", "BIDSVersion": "1.10.0"})

    def settings(self, **options):
        return Settings(bids_dir=self.raw, output_dir=self.out, level="group", **options)

    def participants(self, subjects, **columns):
        identifiers = {"participant_id": [f"sub-{subject}" for subject in subjects]}
        write_table(self.raw / "participants.tsv", identifiers | columns)

    def raw_scan(self, scan, tracer="raclopride"):
        path = self.raw / pet_folder(parse_entities(scan)) / f"{scan}_pet.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"TracerName": tracer}))

    def record(self, scan, tracer="raclopride", **fields):
        """Make the scan's record, or change it."""
        if scan not in self.records:
            self.raw_scan(scan, tracer)
            entities = parse_entities(scan)
            self.records[scan] = Record(
                scan=scan, entities=entities, raw_scans=[scan], tracer=tracer
            )
        record = self.records[scan] = self.records[scan].model_copy(update=fields)
        write_json(record_path(self.out, scan), record.model_dump(by_alias=True))
        return record

    def file(self, scan, part, suffix, tracer="raclopride", **entities):
        """List a new file in the scan's record, and return its path."""
        record = self.records.get(scan) or self.record(scan, tracer)
        name = f"{format_entities(record.entities | entities)}_{suffix}"
        record.parts.setdefault(part, Part(keys={})).files.append(name)
        self.record(scan)
        path = self.out / pet_folder(record.entities) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def fit(self, scan, values, model="LSCLogan", sidecar=None, columns=None, **where):
        """A regional table. `values` holds the outcome by region."""
        path = self.file(scan, model, "kinpar.tsv", **({"seg": "atlas", "model": model} | where))
        outcome = MODELS[model].outcome
        status = ["ok" if np.isfinite(value) else "not-converged" for value in values.values()]
        table = {"index": range(1, len(values) + 1), "name": list(values)}
        write_table(path, table | {outcome: values.values(), "status": status} | (columns or {}))
        fields = {"Settings": {"t_star": 30}, "Units": {outcome: MODELS[model].unit(outcome)}}
        write_json(path.with_suffix(".json"), fields | (sidecar or {}))
        return path

    def map(self, scan, data, affine=None, space="MNI152NLin2009cSym", **entities):
        entities |= {"space": space, "model": "LSCLogan", "meas": "BPND"}
        path = self.file(scan, "LSCLogan", "mimap.nii.gz", **entities)
        affine = np.diag([2.0, 2, 2, 1]) if affine is None else affine
        nib.Nifti1Image(np.asarray(data, np.float32), affine).to_filename(path)
