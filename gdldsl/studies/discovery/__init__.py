"""`gdlc discover`: which moves a data set's labels follow. docs/discovery.md has the method."""
