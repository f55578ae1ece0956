"""One module for each row of :data:`bids_petquant.core.models.MODELS`."""
