"""Models measured on a file: prequentially, or by cross-validation."""
