"""Run folders: training into one, resuming it, and predicting from it."""
