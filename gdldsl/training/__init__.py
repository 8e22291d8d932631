"""Training a generated model, the run folder that results, and predicting from it."""
