"""Derived features: entity profiles, series and text, computed once for each record."""
