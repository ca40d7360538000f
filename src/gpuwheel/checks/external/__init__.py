"""The rules for wheels that were built elsewhere, of which no cell promises anything.

`validity` and `platforms` judge one wheel by itself, beside the ordinary audit. `expectations`
compares the wheels of one external with the matrix and the release, and `plan` needs no wheel.
"""
