"""Make findings of what the walk has found, with one module for each kind of fault."""
