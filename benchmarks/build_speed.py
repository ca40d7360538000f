"""The table of build times, each a ratio to a peer in the same run.

On workload/, the peer is a shell loop over cibuildwheel. Both run in Docker, with the same images,
installed toolchains, variables and cores.
"""

import argparse
import contextlib
import json
import shlex
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path

import shard_speed
import tomli_w
import torch_speed
import tree_speed
from timing import timed

from gpuwheel.build.budget import host_budget
from gpuwheel.build.variables import build_variables
from gpuwheel.matrix.load import load_matrix
from gpuwheel.runners.container import connect
from gpuwheel.toolchains.cells import for_building, read_toolchains
from objects import device_code, stored

WORKLOAD = Path(__file__).with_name("workload")
CASES = ("cell", "matrix", "tree", "torch", "shards")
ONE_CELL = "linux-x86_64-cu130-cp312"
REPAIR = "auditwheel repair --plat manylinux_2_28_x86_64 --exclude 'libcu*' -w {dest_dir} {wheel}"


class Bench:
    """A copy of the workload with its toolchains installed, and the ways to build it."""

    def __init__(self, directory, cleanup):
        self.directory = directory
        self.project = shutil.copytree(WORKLOAD, directory / "project")
        timed(sys.executable, "-m", "gpuwheel", "lock", cwd=self.project)
        self.matrix = load_matrix(self.project / "gpuwheel.toml")
        runner = cleanup.enter_context(connect("docker"))
        self.containers = {}
        toolchains = read_toolchains(self.matrix, self.matrix.cells).toolchains
        for cell in self.matrix.cells:
            toolchain = for_building(toolchains[cell.id], cell, in_container=True)
            toolchain.install(None, print)
            variables = build_variables(cell, toolchain, host_budget().cores, Path("/build"))
            request = toolchain.run_request(runner, lambda line: None, variables)
            options = cleanup.enter_context(runner.create_arguments(request))
            self.containers[cell.id] = (request.image, options)
        self._warm_up()

    def _warm_up(self):
        """Build without kernels, so that no timed build downloads or makes an image."""
        self.go_cold()
        self.edit("src/product.cuh", "list_row<T, Rows, 2, 4, 6>(found + count)", "Rows + !found")
        self.gpuwheel()
        self.loop([ONE_CELL])
        shutil.copytree(WORKLOAD, self.project, dirs_exist_ok=True)

    def go_cold(self):
        """Make the next build miss both the cache of wheels and the compile cache."""
        (self.project / "nonce").write_text(uuid.uuid4().hex)
        self.objects = self.directory / uuid.uuid4().hex

    def gpuwheel(self, *options):
        """Build, and return the time and the device code compiled. The peers make no sdist."""
        before = stored(self.objects)
        command = [
            "build",
            "--engine=docker",
            "--no-sdist",
            f"--out={self.directory}/out",
            *options,
        ]
        command.append(f"--compile-cache={self.objects}")
        seconds, _ = timed(sys.executable, "-m", "gpuwheel", *command, cwd=self.project)
        return seconds, device_code(stored(self.objects) - before, "product")

    def loop(self, only=()):
        """Build the cells with one cibuildwheel after another, and return the time."""
        configs = Path(tempfile.mkdtemp(dir=self.directory))
        for cell in self.matrix.select(only):
            tag, options = self.containers[cell.id]
            settings = {
                "build": f"{cell.python_tag}-manylinux_x86_64",
                "container-engine": {
                    "name": "docker",
                    "create-args": options,
                    "disable-host-mount": True,
                },
                "manylinux-x86_64-image": tag,
                "build-frontend": {"name": "build", "args": ["--no-isolation"]},
                "repair-wheel-command": REPAIR,
                "dependency-versions": "latest",
                "audit-command": "",
            }
            text = tomli_w.dumps({"tool": {"cibuildwheel": settings}})
            (configs / f"{cell.id}.toml").write_text(text)
        one = (
            f'{shlex.quote(sys.executable)} -m cibuildwheel --config-file "$f" --output-dir "$f.d"'
        )
        script = f'for f in "$0"/*.toml; do {one}; done'
        return timed("sh", "-ec", script, configs, cwd=self.project)[0]

    def containers_since(self, start):
        period = [f"--since={start}", f"--until={time.time()}", "--format={{json .}}"]
        events = timed("docker", "events", "--filter=type=container", *period)[1].splitlines()
        return sum(json.loads(event)["Action"] == "start" for event in events)

    def edit(self, name, old, new):
        path = self.project / name
        path.write_text(path.read_text().replace(old, new))


def row(case, ratio, target, times):
    verdict = "met" if ratio <= target else "**missed**"
    print(f"| {case} | {ratio:.2f}× | ≤ {target}×, {verdict} | {times} |", flush=True)


def compiled(code):
    return ", ".join(f"{n} files for {target}" for target, n in code.items()) or "no device code"


def one_cell(bench, rounds):
    ours = []
    bare = []
    for _ in range(rounds):
        bench.go_cold()
        ours.append(bench.gpuwheel(f"--only={ONE_CELL}")[0])
        bare.append(bench.loop([ONE_CELL]))
    took = statistics.median(ours)
    peer = statistics.median(bare)
    case = "One cold cell, all checks included, against bare cibuildwheel"
    row(case, took / peer, 1.15, f"{took:.1f} s against {peer:.1f} s")


def whole_matrix(bench, *, with_peer):
    """Time the whole matrix: cold, and after an edit. Check that it does nothing twice."""
    bench.go_cold()
    cold, _ = bench.gpuwheel()
    if with_peer:
        loop = bench.loop()
        case = f"Cold, {len(bench.matrix.cells)} cells, against a loop over cibuildwheel"
        row(case, cold / loop, 0.18, f"{cold:.0f} s against {loop:.0f} s")

    start = time.time()
    bench.gpuwheel()
    if bench.containers_since(start):
        sys.exit("A build with nothing changed has started a container.")

    bench.edit("tiles/__init__.py", "__all__", "VERSION = 1\n__all__")
    took, code = bench.gpuwheel()
    times = f"{took:.1f} s against {cold:.0f} s; {compiled(code)} compiled"
    row("One Python file edited, against our own cold build", took / cold, 0.25, times)

    bench.edit("gpuwheel.toml", "8.0;", "8.0;8.6;")
    took, code = bench.gpuwheel()
    times = f"{took:.0f} s against {cold:.0f} s; {compiled(code)} compiled"
    print(f"| The target sm_86 added, against the same | {took / cold:.2f}× | | {times} |")


def large_tree(directory):
    small, large = tree_speed.measure(directory)
    times = f"{large:.2f} s against {small:.2f} s"
    row("Nothing changed, 20,000 files against 5", large / small, 2, times)


def three_pythons(directory):
    one, three = torch_speed.measure(directory)
    times = f"{three:.0f} s against {one:.0f} s"
    row("A PyTorch extension for three Pythons, against one", three / one, 1.5, times)


def shards(directory):
    times = shard_speed.measure(directory)
    case = (
        f"{shard_speed.FILES} CUDA files in {shard_speed.SHARDS} shards: "
        "the slowest shard plus the final build, against one whole build"
    )
    each = ", ".join(f"{seconds:.1f}" for seconds in times.shards)
    details = f"Shards of {each} s, then {times.final:.1f} s, against {times.whole:.0f} s"
    row(case, times.sharded / times.whole, 0.45, details)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=3, help="how often to build the one cell")
    parser.add_argument("--no-loop", action="store_true", help="leave out the slowest peer")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        directory = Path(scratch)
        print(f"| Case, on {host_budget().cores} cores | Ratio | Target | Times |")
        print("|---|---|---|---|", flush=True)
        if "matrix" in args.cases or "cell" in args.cases:
            bench = Bench(directory, cleanup)
            if "cell" in args.cases:
                one_cell(bench, args.rounds)
            if "matrix" in args.cases:
                whole_matrix(bench, with_peer=not args.no_loop)
        for name, case in {"tree": large_tree, "torch": three_pythons, "shards": shards}.items():
            if name in args.cases:
                (directory / name).mkdir()
                case(directory / name)


if __name__ == "__main__":
    main()
