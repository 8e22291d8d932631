"""The symmetry check: `f(g x) = g f(x)`, and what to blame where that fails."""
