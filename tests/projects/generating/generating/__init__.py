"""A library that ctypes opens."""
