"""The part of the shim that runs where the build does, on the toolchain's Python.

It is copied there under its own package names, together with the back end's `device_flags` and the
inner part of the compile cache. It uses only the standard library, and as little of that as it can,
since it starts anew for each call of a compiler. Start with `main.main`.
"""
