"""Attention on half-precision tensors of the shape (batch, rows, head size)."""

import torch  # noqa: F401  # It loads the libraries that the extension links.

from attend._C import forward

__all__ = ["forward"]
