"""Folders of pictures, through Pillow."""
