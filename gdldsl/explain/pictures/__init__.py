"""The pictures of the page, drawn from the built model itself."""
