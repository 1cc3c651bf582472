"""The built-in feature builders, which are registered through `imbframe_features`."""
