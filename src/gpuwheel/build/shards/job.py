"""Have an engine run a shard's driver in place of the build, and read the driver's report."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from gpuwheel.build.compilers.inside import starting
from gpuwheel.build.context import CellBuild
from gpuwheel.build.shard_numbers import Shard
from gpuwheel.build.shim.inside.shards import driver
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.process import Command
from gpuwheel.wheelhouse.records import ArtifactKind


@dataclass(frozen=True, kw_only=True)
class ShardReport:
    """What the driver has found and done."""

    names: list[str]
    """The name of each compile that the first pass has reached."""
    share: list[str]
    """Those of this shard."""
    expected_seconds: float
    first_pass_failed: bool
    left_out: list[str]
    """The sources of the share that failed, perhaps only because of a placeholder."""
    never_reused: list[str]
    """Those whose objects the compile cache does not keep."""
    failure: str | None
    """What a compile printed that would fail in a whole build too."""


def run_job(
    build: CellBuild,
    workspace: Workspace,
    shard: Shard,
    times: Mapping[str, float],
    jobs: int,
) -> ShardReport:
    """Run the first pass and the shard's share, in a workspace that has the shim."""
    # `before-build` may compile most of the project, so it is a part of the first pass.
    commands = [build.toolchain.shell(text, workspace.directory) for text in workspace.before_build]
    workspace = replace(workspace, before_build=())
    if build.kind is ArtifactKind.ARCHIVE:
        from gpuwheel.build.install_tree import cmake_commands  # It imports the readers.

        configure, compile_all, *_ = cmake_commands(workspace)
        commands += [configure, compile_all]
    else:
        workspace, front_end = build.engine.wheel_command(workspace)
        commands.append(front_end)

    report = workspace.output / "report.json"
    job = {
        "number": shard.number,
        "count": shard.count,
        "jobs": jobs,
        "arch": build.cell.arch,
        "commands": [[str(word) for word in command] for command in commands],
        "trees": [workspace.inner(workspace.project), workspace.inner(workspace.directory)],
        "in_container": build.engine.is_container,
        "recorded_seconds": dict(times),
        "report": workspace.inner(report),
    }
    job_file = workspace.directory / "shard.json"
    job_file.write_text(json.dumps(job), "utf-8")
    workspace = workspace.adding({}, [workspace.share(job_file)])

    script = workspace.shim_directory / "modules" / f"{starting.__name__.replace('.', '/')}.py"
    command: Command = [build.toolchain.base_python, "-I", "-S", workspace.inner(script)]
    build.engine.run_commands(workspace, [[*command, driver.__name__, workspace.inner(job_file)]])
    return TypeAdapter(ShardReport).validate_json(report.read_bytes())
