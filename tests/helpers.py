"""A tiny study with closed-form kinetics, and the command run on it as users run it."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd

from bids_petquant.cli.main import main

DURATION = np.array([15.0] * 4 + [30] * 4 + [60] * 3 + [120] * 2 + [300] * 10)
START = np.cumsum(DURATION) - DURATION
HALF_LIFE = 1221.8
K2PRIME = 0.15
NAMES = {
    8: "Left-Cerebellum-Cortex",
    47: "Right-Cerebellum-Cortex",
    12: "Left-Putamen",
    51: "Right-Putamen",
    10: "Left-Thalamus",
    1028: "ctx-lh-superiorfrontal",
}
BPND = dict(zip(NAMES.values(), (0.0, 0.0, 2.5, 2.0, 1.0, 0.4), strict=True))
K1 = dict(zip(NAMES.values(), (0.3, 0.3, 0.33, 0.33, 0.36, 0.27), strict=True))
V_ND = 0.3 / K2PRIME
AFFINE = np.array([[5.0, 0, 0, -45], [0, 5, 0, -50], [0, 0, 6, -45], [0, 0, 0, 1]])
SIDECAR = {
    "TracerName": "raclopride",
    "TracerRadionuclide": "C11",
    "Units": "Bq/mL",
    "TimeZero": "10:00:00",
    "ScanStart": 0,
    "InjectionStart": 0,
    "InjectedRadioactivity": 400,
    "InjectedRadioactivityUnits": "MBq",
    "ModeOfAdministration": "bolus",
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 0,
    "FrameTimesStart": START.tolist(),
    "FrameDuration": DURATION.tolist(),
}
QUICK = ("--no-report", "--no-motion-correction", "--no-denoise", "--no-error-maps")

# Plasma is a sum of exponentials that starts from zero at _ARRIVAL minutes.
_AMPLITUDES, _RATES = np.array([-24e4, 21e4, 2e4, 1e4]), np.array([5.0, 2.0, 0.2, 0.011])
_ARRIVAL = 0.25


def plasma(minutes):
    return np.exp(-np.maximum(minutes - _ARRIVAL, 0)[:, None] * _RATES) @ _AMPLITUDES


def curve(name):
    """The exact frame means of a one-tissue region, in Bq/mL."""
    k2 = K1[name] / V_ND / (1 + BPND[name])

    def area(seconds):
        t = np.maximum(seconds / 60 - _ARRIVAL, 0)[:, None]
        terms = -np.expm1(-_RATES * t) / _RATES + np.expm1(-k2 * t) / k2
        return terms @ (K1[name] * _AMPLITUDES / (k2 - _RATES))

    return (area(START + DURATION) - area(START)) / (DURATION / 60)


def label_image():
    labels = np.zeros((18, 20, 16), np.int16)
    labels[3:15, 3:17, 2:14] = 1028
    labels[3:9, 3:9, 2:7], labels[9:15, 3:9, 2:7] = 8, 47
    labels[4:7, 11:15, 6:10], labels[11:14, 11:14, 6:10] = 12, 51
    labels[7:9, 8:11, 8:12] = 10
    return labels


def pet_image(noise=0.0):
    labels = label_image()
    data = np.zeros((*labels.shape, len(START)))
    for index, name in NAMES.items():
        data[labels == index] = curve(name)
    return data * (1 + noise * np.random.default_rng(0).standard_normal(data.shape))


def curve_table():
    times = {"frame_start": START, "frame_end": START + DURATION}
    return pd.DataFrame(times | {name: curve(name) for name in NAMES.values()})


def blood_table():
    seconds = np.array([*range(0, 180, 5), 240, 300, 420, 600, 900, 1200, 1800, 2700, 3600.0])
    parent = 0.3 + 0.7 * np.exp(-seconds / 1500)
    total = np.maximum(plasma(seconds / 60), 0) / parent
    return pd.DataFrame(
        {
            "time": seconds,
            "plasma_radioactivity": total,
            "whole_blood_radioactivity": 0.8 * total,
            "metabolite_parent_fraction": parent,
        }
    )


def save(path, content, affine=AFFINE):
    """Write an array as NIfTI, a dict as JSON, a DataFrame as TSV, or text as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        nib.save(nib.Nifti1Image(content, affine), path)
    elif isinstance(content, pd.DataFrame):
        content.to_csv(path, sep="\t", index=False, na_rep="n/a")
    else:
        path.write_text(json.dumps(content) if isinstance(content, dict) else content)
    return path


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def errors(self):
        lines = (line.strip() for line in (self.out + self.err).splitlines())
        return [line for line in lines if line.startswith("error:")]


def run(*arguments):
    """Run the command in this process. No failure of the program's own may pass unseen."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    assert "internal error" not in err.getvalue(), err.getvalue()
    return Ran(code, out.getvalue(), err.getvalue())


def read_tsv(path):
    return pd.read_csv(path, sep="\t")


class Study:
    """A raw dataset, a derivative with labels or curves, and an output folder."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.raw, self.derived, self.out = (self.folder / n for n in ("raw", "derived", "out"))
        save(self.raw / "dataset_description.json", {"Name": "test", "BIDSVersion": "1.10.0"})
        self.derived.mkdir(exist_ok=True)

    def path(self, name, root=None):
        """Where a file of this name belongs, in the raw dataset unless `root` is another."""
        folders = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        return Path(root or self.raw, *folders, "pet", name)

    def add_sidecar(self, scan="sub-01", **fields):
        """A field that is None is left out."""
        given = {key: value for key, value in (SIDECAR | fields).items() if value is not None}
        return save(self.path(f"{scan}_pet.json"), given)

    def add_labels(self, scan="sub-01", labels=None, affine=AFFINE, names=NAMES, seg="test"):
        path = self.path(f"{scan}_seg-{seg}_dseg.nii.gz", self.derived)
        save(path, label_image() if labels is None else labels, affine)
        table = pd.DataFrame({"index": list(names), "name": list(names.values())})
        save(self.path(f"{scan}_seg-{seg}_dseg.tsv", self.derived), table)
        return path

    def add_image(self, scan="sub-01", data=None, affine=AFFINE, **fields):
        self.add_sidecar(scan, **fields)
        self.add_labels(scan)
        data = pet_image().astype(np.float32) if data is None else data
        return save(self.path(f"{scan}_pet.nii.gz"), data, affine)

    def add_curves(self, scan="sub-01", table=None, **fields):
        """A scan for ``--regions-only``, with no image."""
        self.add_sidecar(scan, **fields)
        path = self.path(f"{scan}_seg-test_tacs.tsv", self.derived)
        return save(path, curve_table() if table is None else table)

    def add_blood(self, scan="sub-01", table=None, unit="Bq/mL", recording="manual"):
        stem = f"{scan}_recording-{recording}_blood"
        table = blood_table() if table is None else table
        units = {name: {"Units": unit} for name in table if name.endswith("radioactivity")}
        save(self.path(f"{stem}.json"), {"time": {"Units": "s"}, **units})
        return save(self.path(f"{stem}.tsv"), table)

    def arguments(self, *options, level="participant"):
        paths = [self.raw, self.out, level, "--derivatives", f"derived={self.derived}"]
        return [str(argument) for argument in (*paths, *options)]

    def run(self, *options, level="participant"):
        return run(*self.arguments(*options, level=level))

    def fit(self, *options):
        """Run without the slower extras, and expect success."""
        ran = self.run(*QUICK, *options)
        assert ran.code == 0, ran.err
        return ran

    def config(self, text):
        return "--config-file", save(self.folder / "config.toml", text)

    def output(self, pattern):
        (path,) = self.out.glob(f"sub-*/**/{pattern}")
        return path

    def outputs(self):
        return sorted(path.name for path in self.out.glob("sub-*/**/*") if path.is_file())

    def kinpar(self, model="LSCLogan", scan=""):
        return read_tsv(self.output(f"{scan}*_model-{model}_kinpar.tsv")).set_index("name")

    def sidecar(self, model="LSCLogan", scan=""):
        return json.loads(self.output(f"{scan}*_model-{model}_kinpar.json").read_text())

    def status(self, scan="sub-01"):
        return json.loads((self.out / "logs" / f"{scan}_status.json").read_text())
