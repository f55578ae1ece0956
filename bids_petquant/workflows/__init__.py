"""The nipype graphs, and how they are run."""

import bids_petquant.interfaces  # noqa: F401  (keeps nipype off the network)
