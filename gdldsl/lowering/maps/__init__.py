"""Linear maps between layouts, and the choice of the layouts and scalings around them."""
