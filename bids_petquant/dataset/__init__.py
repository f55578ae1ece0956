"""Reading PET-BIDS and writing derivatives. Units and clocks are converted here, once."""
