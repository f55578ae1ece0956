"""The largest inputs that are accepted. Each is checked before anything is allocated."""

MAX_VOXELS = 1_000_000_000
"""In one frame. A total-body scan of 440 x 440 x 645 has an eighth of this."""
MAX_FRAMES = 10_000
MAX_VALUES = 100_000_000_000
"""Voxels times frames."""
MAX_LABELS = 20_000
MAX_TEXT_BYTES = 256 * 2**20
