"""Faults in the data that only the model can show, found before training starts."""
