"""Reading a compiler's command and running it, where the build runs and on the toolchain's Python.

commands, dependencies       what a call is for, and its list of files for make
running, measuring, memory   one compile, what it costs, and its retries
records, starting            writing to the shim's records; running a module as a process
slots                        the cores and memory that all the compiles of a run share
"""
