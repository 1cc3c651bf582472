"""Rolling metrics of the predictions, and shift in the features and scores."""
