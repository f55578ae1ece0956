"""Settings, errors, and the tables of tracers and models."""
