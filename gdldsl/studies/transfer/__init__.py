"""Whether a model means the same on different graphs of one thing. See docs/transfer.md."""
