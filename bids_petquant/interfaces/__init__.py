"""Thin nipype interfaces: load, call one function, save."""

import os

# nipype contacts a server when it is imported, unless these are set.
os.environ["NO_ET"] = os.environ["NIPYPE_NO_ET"] = "1"
