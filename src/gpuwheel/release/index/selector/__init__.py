"""A build back end that compiles nothing. It picks a wheel that was built already, and fetches it.

gpuwheel copies this package into an sdist, with selector.json, which lists the release's wheels and
their hashes, and with each back end's GPU finder. It runs on its user's Python, from 3.9 on, and
imports only the standard library and, by relative imports, itself. Start reading in `backend`.
"""
