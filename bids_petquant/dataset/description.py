"""The files that make the output folder a BIDS derivative."""

from collections.abc import Mapping
from pathlib import Path

from bids_petquant import __version__
from bids_petquant.core.errors import UsageError
from bids_petquant.dataset.text import read_json
from bids_petquant.dataset.writing import locked, write_json, write_text

NAME = "bids-petquant"

# The PET derivatives proposal (BEP023) is not in the released schema, nor known to pybids.
_SUFFIXES = "mimap kinpar tacs inputfunction samples petref timeseries dseg mask desc-coreg_T1w"
_IGNORED = ["*.html", "logs/", "group/", "pybids_config.json"]
_IGNORED += [f"*_{suffix}.*" for suffix in _SUFFIXES.split()]
_ENTITIES = ("pvc", "meas")


def check_destinations(inputs: Mapping[str, Path], output_dir: Path, work_dir: Path) -> None:
    """Refuse to write among the raw data, or over another program's derivative."""
    raw = inputs["raw"].resolve()
    for folder in (output_dir, work_dir):
        real = folder.resolve()
        if real.is_relative_to(raw) and not real.is_relative_to(raw / "derivatives"):
            raise UsageError(
                f"lies among the raw data; use a folder outside it, or in {raw / 'derivatives'}",
                folder,
            )
    if output_dir.resolve() in (path.resolve() for path in inputs.values()):
        raise UsageError("is also an input; write to a folder of its own", output_dir)
    path = output_dir / "dataset_description.json"
    if path.is_file() and NAME not in str(read_json(path).get("GeneratedBy")):
        raise UsageError(
            "holds another program's dataset; write to a folder of its own", output_dir
        )


def write_description(output_dir: Path, links: Mapping[str, Path]) -> None:
    """Describe the dataset, adding `links` to those that earlier runs made."""
    path = output_dir / "dataset_description.json"
    with locked(output_dir / "logs" / path.name):
        earlier = read_json(path) if path.exists() else {}
        uris = {name: folder.as_uri() for name, folder in links.items()}
        fields = {
            "Name": "Kinetic modelling of PET",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            **earlier,
            "GeneratedBy": [{"Name": NAME, "Version": __version__}],
            "DatasetLinks": earlier.get("DatasetLinks", {}) | uris,
        }
        write_json(path, fields)
    write_text(output_dir / ".bidsignore", "\n".join(_IGNORED) + "\n")
    entities = [{"name": key, "pattern": f"_{key}-([a-zA-Z0-9+]+)"} for key in _ENTITIES]
    write_json(output_dir / "pybids_config.json", {"name": "petquant", "entities": entities})
