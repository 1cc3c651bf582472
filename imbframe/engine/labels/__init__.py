"""Classes, the join of late labels, and chunks. Nothing here knows a model."""
