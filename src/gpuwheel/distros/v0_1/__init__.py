"""Recognize the recipes that gpuwheel 0.1.0 wrote, which have no base beside them.

The one sound proof that such a file was never edited is to render it again, byte for byte. So this
package holds 0.1.0's templates, names and reading of a project, without its checks of the input.
It is frozen: improving it would only make it miss recipes. Nothing that it renders is written.

Start with `recognizing`.
"""
