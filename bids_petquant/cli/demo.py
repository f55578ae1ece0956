"""The ``bids-petquant-demo`` command: simulate a study, analyse it, and compare with the truth."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bids_petquant.cli import main as app
from bids_petquant.cli.environment import prepare_environment
from bids_petquant.cli.parser import Parser
from bids_petquant.core.errors import UsageError
from bids_petquant.core.models import MODELS

if TYPE_CHECKING:
    from bids_petquant.simulation import Simulation

_MARK = ".bids-petquant-demo"
_SHOWN = ("frontal-cortex", "parietal-cortex", "cingulate-cortex", "thalamus", "striatum")


def main(arguments: Sequence[str] | None = None) -> int:
    return app.guarded(lambda: _run(arguments))


def _run(arguments: Sequence[str] | None) -> int:
    parser = Parser(
        prog="bids-petquant-demo",
        description="Simulate a study, analyse it, and compare with the truth.",
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    folder = parser.parse_args(arguments).folder
    if (
        folder.exists()
        and not (folder / _MARK).exists()
        and (folder.is_file() or any(folder.iterdir()))
    ):
        raise UsageError("is in use; give a new or empty folder", folder)
    prepare_environment()
    from bids_petquant.dataset.writing import write_text
    from bids_petquant.simulation import make_demo_study

    write_text(folder / _MARK, "")
    raw, output = folder / "bids", folder / "results"
    print(f"Simulating a study in {raw}", flush=True)
    truth = make_demo_study(raw)
    fwhm = next(iter(truth.values())).design.psf_fwhm[0]
    options = [
        "--derivatives",
        f"labels={raw / 'derivatives' / 'labels'}",
        "--psf-fwhm",
        f"{fwhm:g}",
    ]
    for level in (["participant", *options], ["group"]):
        command = [str(raw), str(output), *level]
        print(f"\n$ bids-petquant {shlex.join(command)}", flush=True)
        if code := app.main(command):
            return code
    for path, simulation in truth.items():
        _compare(output / path.parent.relative_to(raw), simulation)
    print(
        "\nEach error is against the truth after the scanner's blur: the noise-free image, fitted"
        "\nwith the true k2' or the true arterial input. --pvc gtm corrects regions for the blur."
    )
    print(f"\nOpen {output / 'group' / 'group.html'} in a browser.")
    return 0


def _compare(folder: Path, simulation: "Simulation") -> None:
    from bids_petquant.dataset.names import parse_name
    from bids_petquant.dataset.text import read_table
    from bids_petquant.simulation.demo import expected

    (path,) = folder.glob("*_kinpar.tsv")
    table, entities = read_table(path), parse_name(path).entities
    outcome = MODELS[entities["model"]].outcome
    estimates = dict(zip(table.text(1), table.numbers(table.require(outcome)), strict=True))
    title = f"sub-{entities['sub']} {entities['model']} {outcome}"
    print(f"\n{title:24}{'in tissue':>11}{'after blur':>12}{'estimate':>10}{'error':>8}")
    for region in _SHOWN:
        tissue, blurred = expected(simulation, region, outcome)
        found = estimates[region]
        print(f"  {region:22}{tissue:11.4f}{blurred:12.4f}{found:10.4f}{found / blurred - 1:+8.1%}")
