"""The one description of a generated kernel, and all that needs no back end."""
