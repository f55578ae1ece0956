"""The nipype graphs, and how they are run."""
