"""A locked toolchain: install it into the cache, and say how to run a command with it."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuwheel.core.cache import cache_dir, mark_used, scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import file_lock, remove_tree
from gpuwheel.core.process import Command, Log
from gpuwheel.project.snapshot import Snapshot
from gpuwheel.runners.base import PROJECT_PATH, Mount, Runner, RunRequest
from gpuwheel.runners.container import ContainerRunner
from gpuwheel.runners.sandbox import HOST_SYSTEM, local_runner
from gpuwheel.toolchains import (
    bytecode,
    conda,
    images_torch,
    network,
    nightlies,
    providers,
    pypi,
    windows_cross,
    windows_host,
)
from gpuwheel.toolchains.host import why_not_installable
from gpuwheel.toolchains.image import ToolchainImage
from gpuwheel.toolchains.linux_cross import layout as cross_layout
from gpuwheel.toolchains.model import TOOLCHAIN_PATH, ToolchainTraits, ToolchainTree
from gpuwheel.toolchains.providers.base import ToolchainProvider

logger = logging.getLogger(__name__)

# By these files, CMake chooses between lib and lib64, and whether libraries are executable.
_DISTRO_MARKERS = ("/etc/debian_version", "/etc/arch-release", "/etc/alpine-release")
_USER_DATABASE = ("/etc/passwd", "/etc/group")


def passed_variables(names: Iterable[str]) -> dict[str, str]:
    """Return those of the named variables that are set in the user's environment."""
    return {name: os.environ[name] for name in names if name in os.environ}


class Toolchain(ToolchainTree):
    """A toolchain's tree, with what can be done with it."""

    @property
    def provider(self) -> ToolchainProvider:
        return providers.get(self.request.kind)

    @property
    def traits(self) -> ToolchainTraits:
        return self.request.traits

    @property
    def is_installed(self) -> bool:
        return (self.root / "complete").exists()

    def describe(self) -> dict[str, str]:
        """Return what the lock says of the toolchain, for build records. It holds no path."""
        request = self.request
        versions = self.locked.conda_versions()
        compiler: str | None
        glibc = None
        if request.on_windows_host:
            compiler = "msvc"
        elif request.windows_cross:
            compiler = f"clang-cl {versions['clang']}"
        else:
            compiler = self.provider.locked_compiler(self)
            glibc = self.provider.locked_glibc(self)

        facts = {"kind": request.kind, "digest": self.locked.digest}
        if compiler:
            facts["compiler"] = compiler
        facts |= self.toolkit.conda_facts(versions)
        facts["python"] = versions["python"]
        if self.locked.torch_version:
            facts["torch"] = self.locked.torch_version
        if request.cross_arch:
            facts["host"] = request.arch
        if glibc:
            facts["glibc"] = glibc
        for wanted in request.sections:
            facts |= wanted.facts(self.locked.sections[wanted.section], self.toolkit)
        return facts

    def host_facts(self) -> dict[str, str]:
        """Return what a build record needs and the lock cannot say, since it is this host's."""
        if self.request.on_windows_host:
            return windows_host.facts(self)
        return {}

    def variables(self) -> dict[str, str]:
        """Return the variables by which a build finds its tools, PATH among them."""
        if self.request.on_windows_host:
            return windows_host.variables(self, self.provider)
        directories = [
            self.python.parent,
            self.provider.toolkit_programs(self),
            self.prefix / "bin",
        ]
        path = [str(directory) for directory in directories if directory]
        path += self.provider.search_path(self)
        variables = {"PATH": ":".join(path), "GPUWHEEL_TOOLCHAIN": str(self.prefix)}
        variables |= self.provider.variables(self)
        if self.request.cross_arch:
            variables |= cross_layout.variables(self)
        if self.request.windows_cross:
            return windows_cross.adapt_variables(variables, self)
        return variables

    def shell(self, script: str, scratch: Path) -> Command:
        """Return the command that runs a user's script: by bash, or on a Windows host by cmd."""
        if self.request.on_windows_host:
            return windows_host.batch_command(script, scratch)
        return [self.prefix / "bin/bash", "-ec", script]

    def interactive_shell(self, title: str) -> Command:
        """Return the command for a shell to type into, which reads none of the user's files."""
        if self.request.on_windows_host:
            return ["cmd", "/d", "/k", f"prompt ({title}) $p$g"]
        # These are not among the build's variables, since any script on the way would drop PS1.
        variables = [rf"PS1=({title}) \w \$ ", f"TERM={os.environ.get('TERM', 'xterm')}"]
        return [self.prefix / "bin/env", *variables, self.prefix / "bin/bash", "--norc"]

    def image(self) -> ToolchainImage:
        """Return the makings of the image that gpuwheel builds for this toolchain."""
        return ToolchainImage(self, self.provider.skeleton(self), self.describe())

    def python_for(self, runner: Runner) -> Path:
        """Return the Python with which to start a build through this runner.

        The sandbox reaches it by the path that a wheel's build takes in a container. That path
        shows in those of PyTorch's headers, and so in the built libraries.
        """
        if runner.fixed_paths and not runner.is_container:
            return Path(self.manylinux_python_home, "bin/python")
        return self.python

    def run_request(
        self, runner: Runner, log: Log, variables: Mapping[str, str] | None = None
    ) -> RunRequest:
        """Start a request for running a command with this toolchain, which must be installed.

        The request has the toolchain's image and mounts, and the given variables, which default to
        the toolchain's own. The caller adds the command. The image is made or pulled if need be.
        """
        variables = dict(self.variables() if variables is None else variables)
        if isinstance(runner, ContainerRunner):
            return self._container_request(runner, variables, log)
        if not runner.fixed_paths:
            return RunRequest(variables=variables)
        variables["PATH"] = f"{self.python_for(runner).parent}:{variables['PATH']}"
        mounts = (
            Mount(self.root, str(self.home)),
            Mount(self.root / "venv", self.manylinux_python_home),
        )
        if self.traits.has_own_system:
            return self._own_system_request(variables, mounts)
        hidden = () if self.traits.needs_this_host else _DISTRO_MARKERS
        return RunRequest(variables=variables, mounts=mounts, hidden=hidden)

    def _own_system_request(
        self, variables: dict[str, str], mounts: tuple[Mount, ...]
    ) -> RunRequest:
        """Lay out the sandbox as the toolchain's image and its mounts would lay out a container."""
        places = {name: Path(name) for name in _USER_DATABASE if Path(name).exists()}
        places |= self.provider.container_mounts(self)
        mounts += tuple(Mount(host_path, inner_path) for inner_path, host_path in places.items())
        links = self.provider.skeleton(self).links
        return RunRequest(
            variables=variables,
            mounts=mounts,
            hidden=HOST_SYSTEM,
            links={f"/{path}": target for path, target in links.items()},
        )

    def _container_request(
        self, runner: ContainerRunner, variables: dict[str, str], log: Log
    ) -> RunRequest:
        # The image's links lead to TOOLCHAIN_PATH, and the toolchain's own paths to its home.
        places = {TOOLCHAIN_PATH: self.root, str(self.home): self.root}
        places |= self.provider.container_mounts(self)
        mounts = tuple(Mount(host_path, inner_path) for inner_path, host_path in places.items())

        vendors_image = self.provider.fetch_image(self, runner.images)
        if vendors_image:
            variables["PATH"] += f":{vendors_image.search_path}"
            if self.request.uses_images_torch:
                variables[images_torch.PATH_VARIABLE] = vendors_image.search_path
            return RunRequest(
                image=vendors_image.id,
                variables=variables,
                mounts=mounts,
                skip_entrypoint=True,
                as_root=True,
            )
        image = self.image()
        tag = image.tag()
        runner.images.build(tag, image.build_context, log)
        return RunRequest(image=tag, variables=variables, mounts=mounts)

    def install(self, project: Snapshot | None, log: Log) -> None:
        """Install the toolchain unless the cache has it. `project` is what `setup` runs in.

        A conda prefix cannot be moved, so the tree is made in place and marked complete last.
        """
        if reason := why_not_installable(self.request):
            raise GpuwheelError(f"cannot install the toolchain {self.locked.name}", tip=reason)
        if self.is_installed:
            logger.debug("the toolchain %s is already installed in %s", self.locked.name, self.root)
        else:
            with file_lock(self.root.with_suffix(".lock")):
                self._install_unless_done(project, log)
        bytecode.refresh_standard_library(self)
        mark_used(self.root)

    def _install_unless_done(self, project: Snapshot | None, log: Log) -> None:
        if self.is_installed:
            return  # Another process installed it while this one waited for the lock.
        logger.debug("installing the toolchain %s in %s", self.locked.name, self.root)
        remove_tree(self.root)
        # Toolchains share their downloads, so only one is fetched at a time.
        with file_lock(cache_dir("locks") / "installing"):
            _populate(self, self.provider)
        if self.setup:
            self._run_setup(project, log)
        (self.root / "complete").touch()

    def _run_setup(self, project: Snapshot | None, log: Log) -> None:
        """Run the project's `setup` commands, with the network and a writable toolchain."""
        variables = network.download_variables() | self.variables()
        variables["PATH"] += os.pathsep + os.environ.get("PATH", os.defpath)
        runner = local_runner(fixed_paths=self.fixed_paths)
        with scratch_directory() as scratch:
            directory = project.copy_to(scratch / "project") if project else scratch
            inner = Path(PROJECT_PATH) if self.fixed_paths else directory
            mounts = (
                Mount(self.root, TOOLCHAIN_PATH, writable=True),
                Mount(directory, PROJECT_PATH, writable=True),
            )
            for script in self.setup:
                request = RunRequest(
                    command=self.shell(script, scratch),
                    directory=inner / project.subdirectory if project else inner,
                    variables=variables,
                    secrets=passed_variables(self.setup_variables),
                    mounts=mounts if self.fixed_paths else (),
                )
                runner.stream(request, log)


def _populate(tree: ToolchainTree, provider: ToolchainProvider) -> None:
    """Fetch all that is locked into the tree's empty root, and lay it out."""
    request = tree.request
    locked = tree.locked
    indexes = pypi.Indexes(request.indexes, locked.torch_index)
    if request.nightly:
        nightlies.requirement_for(request.nightly, indexes)  # This says so if it has gone.
    conda.install(locked, tree.root / "conda", tree.prefix)
    python = tree.on_disk(tree.base_python)
    if request.cross_arch:
        python = cross_layout.install_python(tree)
    pypi.make_environment(tree.root / "venv", python, locked.pypi, indexes)
    for wanted in request.sections:
        wanted.install(locked.sections[wanted.section], tree.root)
    if request.on_windows_host:
        windows_host.collect_cibuildwheel_tools(tree, indexes)
        return

    bytecode.compile_packages(tree)
    (tree.root / "conda/bin/sh").unlink(missing_ok=True)
    (tree.root / "conda/bin/sh").symlink_to("bash")
    # With this directory on the linker's path, libstdc++ is linked statically. Unlike
    # -static-libstdc++, that also catches an explicit -lstdc++.
    (tree.root / "static").mkdir()
    (tree.root / "static/libstdc++.so").write_text("INPUT(-l:libstdc++.a)\n")
    if request.cross_arch:
        cross_layout.arrange(tree, python)
    provider.arrange(tree)
    if request.windows_cross:
        windows_cross.write_cmake_toolchain(tree)
    if tree.home != tree.root:
        _relocate_environment(tree.root, tree.home)
    if request.uses_images_torch:
        images_torch.install_launcher(tree)


def _relocate_environment(root: Path, home: Path) -> None:
    """Make the virtual environment that was created under `root` work under `home`."""
    old = bytes(root)
    new = bytes(home)
    old_in_shell_quotes = old.replace(b"'", b"'\"'\"'")
    for path in [root / "venv/pyvenv.cfg", *(root / "venv/bin").iterdir()]:
        if path.is_symlink():
            target = bytes(path.readlink()).replace(old, new)
            path.unlink()
            path.symlink_to(os.fsdecode(target))
        elif path.is_file():
            content = path.read_bytes()
            is_text = b"\0" not in content
            if is_text:
                path.write_bytes(content.replace(old, new).replace(old_in_shell_quotes, new))
