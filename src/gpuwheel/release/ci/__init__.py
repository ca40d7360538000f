"""Write a release pipeline for a CI service.

`pipeline` writes or checks the file, and is the place to start. `jobs` works out the jobs from the
matrix, whichever service runs them, and `runs` says which of them a pull request or a release has.
`services` describes each service, which also has templates in templates/. `rendering` fills those
in. `settings` and `foresight` find what would stop the pipeline. `choosing` is what a running
pipeline calls to learn its jobs. `sharding` adds the jobs of the cells that are built in shards.
"""
