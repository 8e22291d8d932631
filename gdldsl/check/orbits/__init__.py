"""The orbits of a data set's samples, and what they say about a spec's symmetries."""
