"""Error rates of the group statistics, and test-retest on real [11C]PBR28 scans.

python -m benchmarks.validation.group_level
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bids_petquant.cli.main import main as command
from bids_petquant.dataset.writing import write_json, write_table
from bids_petquant.group.covariates import Covariate
from bids_petquant.group.design import Request
from bids_petquant.group.formula import read_formula
from bids_petquant.group.linear import evaluate
from bids_petquant.group.quality import outlying
from bids_petquant.group.retest import compare_sessions
from bids_petquant.group.scans import Scan

N_REGIONS = 40


def hypotheses(table, formula, contrasts=(), paired=False):
    """By name, for a data frame with a row for each scan; its column ``sub`` is the participant."""
    scans = [Scan(str(i), {"sub": str(s)}, "FDG", "done") for i, s in enumerate(table["sub"])]
    covariates = {
        title: Covariate({str(i): str(x) for i, x in enumerate(table[title]) if not pd.isna(x)})
        for title in table
    }
    request = Request(read_formula(formula, covariates), contrasts, paired, covariates)
    return {hypothesis.name: hypothesis for hypothesis in request.design(scans).hypotheses}


def null_study(rng, paired):
    """A hypothesis that is true, and correlated regions with a nuisance effect and 3% missing."""
    n = 24
    table = pd.DataFrame({"sub": np.arange(n) // (1 + paired), "group": ["a", "b"] * (n // 2)})
    table["age"] = rng.normal(50, 10, n) + 8 * (table["group"] == "b")
    own = rng.normal(0, 3 * paired, (n, N_REGIONS))[table["sub"]]
    values = 10 + own + 0.1 * table[["age"]].to_numpy() + rng.normal(0, 0.7, (n, 1))
    values += rng.normal(size=values.shape)
    values[rng.random(values.shape) < 0.03] = np.nan
    return hypotheses(table, "group + age", ["b - a"], paired)["group: b - a"], values


def false_positive_rates(studies, paired, permutations):
    """The share of p below 0.05, and of the studies with any corrected p below it."""
    rng, single, family = np.random.default_rng(1), [], []
    for seed in range(studies):
        tested = evaluate(*null_study(rng, paired), permutations, seed)
        single.append(np.mean(tested.p <= 0.05))
        family.append(np.any(tested.corrected <= 0.05))
    return np.mean(single), np.mean(family)


def convert_pbr28(source, root):
    """kinfitr's scans as PET-BIDS with blood, and their curves in ``derivatives/curves``."""
    curves = root / "derivatives" / "curves"
    description = {"Name": "PBR28", "BIDSVersion": "1.10.0"}
    write_json(root / "dataset_description.json", description)
    write_json(curves / "dataset_description.json", description | {"DatasetType": "derivative"})
    for path in sorted(source.glob("*_tacs.tsv")):
        subject, session, _ = path.name.split("_")
        stem = f"sub-{subject}/ses-{session}/pet/sub-{subject}_ses-{session}"
        tacs = pd.read_csv(path, sep="\t")[1:]
        start, duration = tacs["StartTime"], tacs["Duration"]
        sidecar = {
            "TracerName": "PBR28",
            "TracerRadionuclide": "C11",
            "Units": "kBq/mL",
            "TimeZero": "12:00:00",
            "ScanStart": 0,
            "InjectionStart": 0,
            "ModeOfAdministration": "bolus",
            "FrameTimesStart": start.tolist(),
            "FrameDuration": duration.tolist(),
            "ImageDecayCorrected": True,
            "ImageDecayCorrectionTime": 0,
        }
        write_json(root / f"{stem}_pet.json", sidecar)
        regions = {name: tacs[name] for name in ("FC", "TC", "STR", "THA", "WB", "CBL")}
        frames = {"frame_start": start, "frame_end": start + duration}
        write_table(curves / f"{stem}_seg-six_tacs.tsv", frames | regions)
        write_json(curves / f"{stem}_seg-six_tacs.json", {"Units": "kBq/mL"})
        blood = pd.read_csv(source / f"{subject}_{session}_procblood.tsv", sep="\t")
        samples = {
            "time": blood["Time"],
            "whole_blood_radioactivity": blood["Cbl_dispcorr"],
            "AIF": blood["Cpl_metabcorr"],
        }
        write_table(curves / f"{stem}_inputfunction.tsv", samples)
        units = {title: {"Units": "s" if title == "time" else "kBq/mL"} for title in samples}
        write_json(curves / f"{stem}_inputfunction.json", units)
    return ["--derivatives", f"curves={curves}", "--regions-only"]


def _print_reliability(title, table):
    print(title, table[["absolute_variability", "icc"]].round(2), sep="\n")


def main():
    print("design, correction, p < 0.05, studies with a corrected p < 0.05")
    for paired in (False, True):
        for permutations in (0, 199):
            rates = false_positive_rates(2000, paired, permutations)
            names = "paired" if paired else "two groups", "permutation" if permutations else "fdr"
            print(*names, *(f"{rate:.1%}" for rate in rates), sep=", ")
    rng = np.random.default_rng(0)
    for n in (5, 10, 20, 100):
        flagged = [outlying(rng.lognormal(size=n), 1) != 0 for _ in range(40_000 // n)]
        print(f"outlier flags in log-normal samples of {n}: {np.mean(flagged):.2%}")
    if data := os.environ.get("PETQUANT_TEST_DATA"):
        with tempfile.TemporaryDirectory() as folder:
            raw, out = Path(folder) / "raw", Path(folder) / "out"
            options = convert_pbr28(Path(data) / "pbr28", raw)
            for level in ("participant", "group"):
                command([str(raw), str(out), level, *options, "--no-report"])
            for path in sorted((out / "group").glob("*meas-VT_retest.tsv")):
                _print_reliability(path.name, pd.read_csv(path, sep="\t", index_col="name"))
        fits = pd.read_csv(Path(data) / "pbr28" / "kinfitr" / "twotcm.tsv", sep="\t")
        theirs = fits.pivot(index="PET", columns="region", values="VT")
        columns = compare_sessions(theirs.to_numpy()[::2], theirs.to_numpy()[1::2])
        _print_reliability("kinfitr's 2TCM", pd.DataFrame(columns, theirs.columns))


if __name__ == "__main__":
    main()
