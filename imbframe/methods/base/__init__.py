"""Base classes, input validation, tags, and the adapter for any estimator."""
