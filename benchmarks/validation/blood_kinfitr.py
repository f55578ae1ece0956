"""Plasma-input models against kinfitr 0.9.1, on real PBR28 curves and one FDG-like curve.

PETQUANT_TEST_DATA=... python -m benchmarks.validation.blood_kinfitr
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from bids_petquant.kinetics.blood import fit_delay
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.logan import logan
from bids_petquant.kinetics.models.ma1 import ma1
from bids_petquant.kinetics.models.one_tcm import one_tcm
from bids_petquant.kinetics.models.patlak import patlak
from bids_petquant.kinetics.models.two_tcm import two_tcm
from bids_petquant.kinetics.models.two_tcm3k import two_tcm3k


def read(path):
    return pd.read_csv(path, sep="\t")


def pbr28_scan(data, name):
    """Frames, the table of curves and weights, and the input."""
    tacs = read(data / "pbr28" / f"{name}_tacs.tsv")[1:]
    blood = read(data / "pbr28" / f"{name}_procblood.tsv")
    plasma = InputFunction.from_seconds(blood.Time, blood.Cpl_metabcorr, blood.Cbl_dispcorr)
    return Frames.from_seconds(tacs.StartTime, tacs.Duration), tacs, plasma


def model_curve(frames, blood, k1, k2, k3=0.0, k4=0.0, vb=0.0):
    """Frame means of the two-tissue model, from the eigenvectors of its rate matrix."""
    rates, vectors = np.linalg.eig([[k2 + k3, -k4], [-k3, k4]])
    amplitudes = vectors.sum(axis=0) * np.linalg.solve(vectors, [k1, 0])
    tissue = amplitudes @ blood.framed(frames).convolve(rates)[0]
    return (1 - vb) * tissue + vb * blood.blood_means(frames)


def _compare(fit, outcome, row, frames, tac, blood, weights, vb):
    """Our outcome over kinfitr's, and our objective at our parameters over that at theirs."""

    def cost(values):
        rates = [np.nan_to_num(values.get(k, 0.0)) for k in ("K1", "k2", "k3", "k4")]
        return weights @ (tac - model_curve(frames, blood, *rates, values.get("vB", vb))) ** 2

    return {
        "ratio": float(fit[outcome] / row[outcome]),
        "cost": cost(fit) / cost(row),
        "se": float(fit.se[outcome] / row[f"{outcome}_se"]),
    }


def compare_pbr28(data):
    """One row for each model, scan and region."""
    rows = []
    for model in ("logan", "ma1", "onetcm", "twotcm"):
        for name, table in read(data / "pbr28" / "kinfitr" / f"{model}.tsv").groupby("PET"):
            frames, tacs, blood = pbr28_scan(data, name)
            weights, late = tacs.Weights.to_numpy(), frames.mid[-10]
            for _, row in table.iterrows():
                tac, delay = tacs[row.region].to_numpy(), row.inpshift
                call = {"frames": frames, "tacs": tac, "input": blood, "delay": delay}
                if model == "logan":
                    result = {"ratio": logan(**call, t_star=late, regression="ols")["VT"] / row.VT}
                elif model == "ma1":
                    result = {"ratio": ma1(**call, t_star=late, weights=weights)["VT"] / row.VT}
                else:
                    function = one_tcm if model == "onetcm" else two_tcm
                    fit = function(**call, weights=weights, errors=True)
                    moved = blood.shifted(delay)
                    result = _compare(fit, "VT", row, frames, tac, moved, weights, 0.05)
                rows.append({"model": model, "curve": f"{name} {row.region}", **result})
    return pd.DataFrame(rows)


def compare_fdg(data):
    """One row for each model and setting."""
    curve = read(data / "fdg-curve" / "demo_2tcm_realdata.tsv")
    frames = Frames.from_seconds(curve.frame_start, curve.frame_end - curve.frame_start)
    blood, tac, rows = InputFunction(frames.mid, curve.Cp), curve.GM.to_numpy(), []
    for _, row in read(data / "fdg-curve" / "kinfitr" / "patlak.tsv").iterrows():
        fit = patlak(frames, tac, blood, t_star=row.first_frame_start_s / 60, vb=row.vB)
        name = f"vB {row.vB:g}, {row.last_frames:g} frames"
        rows.append({"model": "patlak", "curve": name, "ratio": fit["Ki"] / row.Ki})
    for _, row in read(data / "fdg-curve" / "kinfitr" / "twotcm_irr.tsv").iterrows():
        weights, vb = frames.weights(row.weights), None if row.vB_fitted else row.vB
        fit = two_tcm3k(frames, tac, blood, weights=weights, vb=vb, errors=True)
        result = _compare(fit, "Ki", row, frames, tac, blood, weights, row.vB)
        rows.append({"model": "twotcm_irr", "curve": f"vB {vb}, {row.weights}", **result})
    return pd.DataFrame(rows)


def compare_delays(data):
    """Our delay and kinfitr's, in seconds."""
    table = read(data / "pbr28" / "kinfitr" / "delay.tsv")[["PET", "delay_s", "at_bound"]]
    scans = [pbr28_scan(data, name) for name in table.PET]
    return table.assign(ours=[60 * fit_delay(f, tacs.WB, blood)[0] for f, tacs, blood in scans])


def main():
    data = Path(os.environ["PETQUANT_TEST_DATA"])
    table = pd.concat([compare_pbr28(data), compare_fdg(data)], ignore_index=True)
    table["percent"] = 100 * (table.ratio - 1).abs()
    summary = table.groupby("model").agg(
        curves=("percent", "size"),
        median=("percent", "median"),
        largest=("percent", "max"),
        within_2=("percent", lambda percent: (percent <= 2).sum()),
        worst_cost=("cost", "max"),
        se_ratio=("se", "median"),
    )
    print(summary.round(4), table[table.percent > 1], compare_delays(data).round(1), sep="\n\n")


if __name__ == "__main__":
    main()
