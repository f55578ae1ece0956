"""Time every model and stage, from Python and from the command line, beside the peers.

    python -m benchmarks.speed [--petpal VENV] [--niftypad VENV] [--sizes ...] [--parts ...]

Each peer lives in a virtual environment of its own. The output is Markdown.
"""

import argparse
import compileall
import os
import platform
import tempfile
from pathlib import Path

from bids_petquant.cli.environment import prepare_environment

PARTS = ("models", "stages", "commands", "each", "raw", "scaling")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--petpal", type=Path, metavar="VENV")
    parser.add_argument("--niftypad", type=Path, metavar="VENV")
    parser.add_argument("--sizes", nargs="+", default=["small", "medium", "large"])
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--folder", type=Path, help="keep the simulated scans here for next time")
    options = parser.parse_args()
    own = dict(os.environ)
    prepare_environment()
    import bids_petquant
    from benchmarks.speed import api, commands, scans, timing

    timing.ENVIRONMENT = own
    compileall.compile_dir(Path(bids_petquant.__file__).parent, quiet=1)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        studies = [scans.Study(folder, size) for size in options.sizes]
        if "models" in options.parts:
            api.models(studies, options.petpal, options.niftypad)
            api.one_curve(studies[0])
        if "stages" in options.parts:
            api.stages(studies)
        if "commands" in options.parts:
            commands.whole_commands(studies, options.petpal)
        if "each" in options.parts:
            commands.each_model(studies)
        if "raw" in options.parts:
            commands.from_raw(folder)
        if "scaling" in options.parts:
            commands.scaling(folder)


if __name__ == "__main__":
    main()
