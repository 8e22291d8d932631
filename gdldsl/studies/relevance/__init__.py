"""`gdlc relevance`: which parts of its input a prediction rests on, by rate and distortion."""
