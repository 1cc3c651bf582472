"""Encoding, scaling and clipping of features."""
