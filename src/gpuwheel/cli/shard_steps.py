"""`gpuwheel ci --shard-step`: what a pipeline's jobs do before and after `build --shard`.

`release/ci/sharding.py` describes those jobs. The service carries the directory `--dest` from one
job to the next, and these steps fill and empty it.
"""

import json
import os
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.build import costs
from gpuwheel.build.compile_cache.stores import ObjectStore, open_object_store
from gpuwheel.build.shard_numbers import Shard
from gpuwheel.build.shards import handing_on
from gpuwheel.cli.output import Output
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import make_ignored_directory, read_text, write_text
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import counted, first_few, human_size
from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix, load_matrix
from gpuwheel.release.ci.resources import SHARED_CACHE
from gpuwheel.release.ci.sharding import MOST_SHARDS
from gpuwheel.release.publishing.limits import check_shard_artifact

# The templates name this file, and the pattern objects-*.zip.
_TIMES = "times.log"
_LISTING = "store-at-start.json"


@dataclass(frozen=True, kw_only=True)
class _Job:
    """The job of a pipeline that runs a step."""

    service: str
    matrix: Matrix
    cell: Cell
    shard: Shard | None
    store: ObjectStore
    shares_directory: bool
    """Whether the store is a directory of the maintainers' own, which every runner reaches."""
    directory: Path
    output: Output

    def archive(self, shard: Shard) -> Path:
        return self.directory / f"objects-{shard.number}-of-{shard.count}.zip"


def run(args: Namespace, output: Output) -> int:
    """Run one step for one cell, and say what it did."""
    if not args.dest or args.check or args.jobs or args.written_from or args.publish:
        raise InputError("--shard-step needs --dest, and goes with no other task of `ci`")
    matrix = load_matrix(args.matrix)
    cells = matrix.select(args.only)
    if len(cells) != 1:
        raise InputError("--shard-step works on one cell", tip="Name it by --only.")
    # On GitLab the directory lies in the checkout, and must not count as the project's source.
    make_ignored_directory(args.dest)

    shared = None if args.compile_cache else os.environ.get(SHARED_CACHE)
    store = open_object_store(args.compile_cache or shared)
    if store is None:
        raise InputError("shards need a compile cache, and it is off")
    job = _Job(
        service=args.service,
        matrix=matrix,
        cell=cells[0],
        shard=Shard.parse(args.shard) if args.shard else None,
        store=store,
        shares_directory=bool(shared) and store.shared is None,
        directory=args.dest,
        output=output,
    )
    steps = {"times": _fix_times, "start": _start, "pack": _pack, "merge": _merge}
    return output.finish(matrix.waive(steps[args.shard_step](job)), files=[])


def _fix_times(job: _Job) -> list[Finding]:
    """Write down the recorded times, which another run may replace before the last shard starts."""
    recorded = costs.costs_in_store(job.matrix, job.cell, job.store)
    costs.write_costs(job.directory / _TIMES, recorded)
    job.output.say(f"The shards start from the times of {counted(len(recorded), 'compile')}.")
    return []


def _start(job: _Job) -> list[Finding]:
    """List what the store holds before a shard adds to it."""
    try:
        costs.read_costs(job.directory / _TIMES)
    except InputError:
        job.output.say("No times have arrived, so this shard takes those in its compile cache.")
        _fix_times(job)
    listing = {} if job.shares_directory else handing_on.list_store(job.store)
    write_text(job.directory / _LISTING, json.dumps(listing))
    return []


def _pack(job: _Job) -> list[Finding]:
    """Pack what a shard has added, however it ended. Even an empty file shows that it has run."""
    if job.shard is None:
        raise InputError("--shard-step pack needs --shard")
    earlier = json.loads(read_text(job.directory / _LISTING))
    added = [] if job.shares_directory else handing_on.added_since(job.store, earlier)
    archive = job.archive(job.shard)
    handing_on.pack(job.store, added, archive)
    size = archive.stat().st_size
    job.output.say(f"Shard {job.shard} hands on {counted(len(added), 'file')}, {human_size(size)}.")
    if job.service == "gitlab":
        return check_shard_artifact(size, job.cell.id, job.matrix)
    return []


def _merge(job: _Job) -> list[Finding]:
    """Put the shards' objects into the store of the cell's build, and name the shards that lack."""
    count = min(job.cell.settings.shards, MOST_SHARDS)
    files = 0
    lost = []
    for number in range(1, count + 1):
        shard = Shard(number, count)
        archive = job.archive(shard)
        if not archive.exists():
            lost.append(str(shard))
            continue
        try:
            files += handing_on.unpack(archive, job.store)
        except InputError as error:
            job.output.say(f"{archive.name} {error}")
            lost.append(str(shard))
        # The build needs the disk.
        archive.unlink()

    arrived = count - len(lost)
    job.output.say(f"Took {counted(files, 'file')} from {arrived} of {counted(count, 'shard')}.")
    if not lost:
        return []
    message = (
        f"The objects of {counted(len(lost), 'shard')} did not arrive: {first_few(lost)}. "
        "This job compiles whatever its compile cache lacks."
    )
    return [Finding("warning", "shard-lost", message, job.cell.id)]
