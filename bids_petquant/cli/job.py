"""What a job of ``--use-plugin`` runs: ``python -m bids_petquant.cli.job FOLDER``."""

import sys
from pathlib import Path

from bids_petquant.cli.environment import prepare_environment
from bids_petquant.cli.main import guarded


def _run() -> int:
    prepare_environment()
    from bids_petquant.workflows.plugins import run_job

    run_job(Path(sys.argv[1]))
    return 0


if __name__ == "__main__":
    sys.exit(guarded(_run))
