"""gdlc beside its peers. Each benchmark runs as `python -m benchmarks.<name>`."""
