"""Halve numbers."""
