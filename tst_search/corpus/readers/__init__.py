"""Readers for the file formats and layouts of a corpus."""
