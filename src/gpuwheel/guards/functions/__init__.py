"""Tell what each function does in each pass: real work, or only throw, abort or nothing.

- `outline` finds the functions of a file, by their braces.
- `variants` gives a function's body as each pass sees it.
- `syntax` parses a body with tree-sitter, and `behaviour` follows its statements.
- `conventions` says what a name such as TORCH_CHECK or ERR_NOT_IMPLEMENTED customarily means.
- `index` finds the project's macros and functions by name, and `judge` puts it all together.
"""
