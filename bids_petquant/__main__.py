"""``python -m bids_petquant`` is the ``bids-petquant`` command."""

import sys

from bids_petquant.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
