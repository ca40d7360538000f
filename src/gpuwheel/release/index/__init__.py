"""Publish wheels as a static package index, which any web server can serve.

`publish` adds a release's wheels, which `entries` describes, and records them in the `catalogue`.
`pages` makes every page from the catalogue alone, so earlier releases need no wheelhouse.

`options` lists the ways to install a release, each with the PyTorch that `torch_builds` found for
it. The front page and the `selector`, a small sdist for PyPI, both choose among those options.
`selector_sdist` writes that sdist. `variants` implements PEP 825.
"""
