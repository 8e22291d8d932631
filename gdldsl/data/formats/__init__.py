"""The readers, each from the files of one format to a `Dataset`. See docs/data.md."""
