"""Delimited text: a table of samples, and the tables that other formats have."""
