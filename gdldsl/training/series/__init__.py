"""Training on a series: batches of windows, rollouts, and the last value to compare with."""
