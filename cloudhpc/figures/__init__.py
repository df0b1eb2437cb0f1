"""Matplotlib figures, each drawn from one Dataset alone."""
