"""Read what each kernel's code does, in every image of a library.

This takes decompressing all the device code, so it is done only on request.

    images          finds each image's bytes, and hands them to the reader of their format
    cubins          NVIDIA's machine code
    code_objects    AMD's machine code
    symbols         the tables that those two formats share

The instruction sets, and PTX, are the back ends'. `backends.base.control_flow` follows the paths.
"""
