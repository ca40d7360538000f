"""The wheelhouse: the directory that holds what was built, and what is known about it.

    wheelhouse/
      <cell or bundle id>/
        <the artifact>     with the other files of its build, if a distro built it
        build.json         its build record
        build.log
        evidence/          the latest smoke run of each file on each kind of device
        rejected/          an artifact that failed its audit, with its record
        superseded/        the last good artifact, after a later build has failed
      <external id>/       the wheels that were built elsewhere, under one record: `externals`
      sdist/               each project's sdist, with its record

`directories` reads this layout, and `records` defines the JSON files. `admission.admit` is the
only way in which an artifact enters. `provenance` names all that made it, and `outputs` keeps
gpuwheel's own files out of that. `packing` writes wheels. The `evidence` modules define, store
and interpret the results of smoke tests.
"""
