"""Series as data sets, whose samples are windows on them."""
