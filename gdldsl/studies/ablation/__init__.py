"""Is the symmetry worth it? A spec's model beside three ways to do without it, at equal time."""
