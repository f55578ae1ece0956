"""Figures and HTML, drawn from the derivatives alone."""
