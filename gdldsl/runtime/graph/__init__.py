"""Message passing, attention and pooling on graphs and sets."""
