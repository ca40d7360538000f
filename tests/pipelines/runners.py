"""The machines that a pipeline's jobs run on, whichever service hands the jobs out."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field

from pipelines.isolation import confined
from pipelines.packages import runner_pythons

from helpers import SHARED_CACHE_PARTS, TEST_CACHE, append_to, own_cache

# Bash reads this before each step. It gives a job a new home, and with it a cache that has nothing
# but downloads. Then it reads what the service has to tell that job.
_BEFORE_EACH_STEP = """
if [ -n "${{GITHUB_JOB:-}}${{CI_JOB_ID:-}}" ]; then
  unset BASH_ENV
  read -r number _ < <(cksum <<<"${{RUNNER_TEMP:-$CI_JOB_ID}}")
  export HOME={homes}/$number TMPDIR={homes}/$number/tmp
  [ -d "$HOME" ] || cp -a {homes}/new "$HOME"
  for told in {jobs}/all {jobs}/"${{GITHUB_JOB:-$CI_JOB_NAME}}"; do
    [ ! -e "$told" ] || . "$told"
  done
fi
"""
_SHARE_PIP = """
python3() {
  [ "$1 $2" != "-m venv" ] || set -- "$@" --without-pip --system-site-packages
  command python3 "$@"
}
export -f python3
"""


@dataclass
class PipelineRun:
    """What became of one run of a pipeline."""

    results: dict[str, str] = field(default_factory=dict)
    """"success" or "failure", by the name of each job that ran."""
    logs: dict[str, str] = field(default_factory=dict)
    status: int = 0
    """The exit status of the program that played the service."""
    other_output: str = ""

    @property
    def failed(self):
        return {name for name, result in self.results.items() if result == "failure"}

    def ran(self, kind):
        """Return the rest of the name of each job of one kind, as the cells for "build"."""
        names = (name.partition(" ") for name in self.results)
        return {rest for first, _, rest in names if first == kind}

    def assert_green(self):
        assert (self.status, self.failed) == (0, set()), self
        assert self.results, self

    def __repr__(self):
        logs = [f"--- {name}\n{self.logs[name][-6000:]}" for name in sorted(self.failed)]
        return "\n".join([str(self.results), *logs, self.other_output[-3000:]])


class Runners:
    """Hosted runners that have Python and no network, and can harm nothing outside `directory`."""

    def __init__(self, directory, index):
        self.directory = directory
        self.index = index
        self.indexes = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index.url,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_DEFAULT_INDEX": index.url,
            "UV_PYTHON_DOWNLOADS": "never",
            "CONDA_CHANNEL_ALIAS": (directory / "no-channels").as_uri(),
            "GPUWHEEL_PYTORCH_INDEX": (directory / "no-index").as_uri(),
            "GPUWHEEL_DEBIAN_SNAPSHOT": "off",
        }
        """The variables that keep every tool from trying its public server."""
        self.variables = self.indexes | {
            "PATH": os.pathsep.join(map(str, [directory / "bin", "/usr/bin", "/bin"])),
            "HOME": str(directory),
            "TMPDIR": str(directory / "tmp"),
            "LANG": "C.UTF-8",
            "PIP_COMPILE": "false",
            "NO_COLOR": "1",
            "TERM": "dumb",
            "COLUMNS": "200",
            "BASH_ENV": str(directory / "before-each-step"),
        }
        for name in ("bin", "jobs", "tmp"):
            (directory / name).mkdir(parents=True)
        self.add_program("python3", f'exec {runner_pythons() / "python3"} "$@"')
        self._sudo_log = directory / "sudo.log"
        self._sudo_log.touch()
        self.add_program("sudo", f'echo "$*" >>{shlex.quote(str(self._sudo_log))}')
        # The daemon that a test lends the runners may have the developer's own images.
        docker = shutil.which("docker") or "false"
        self.add_program("docker", f'case "$*" in *" prune "*) exit ;; esac\nexec {docker} "$@"')
        # Builds use the local engine, unless a test gives the runners a daemon.
        self.add_program("podman", "exit 1")
        self.variables["DOCKER_HOST"] = f"unix://{directory}/no-daemon"

        places = {name: shlex.quote(str(directory / name)) for name in ("homes", "jobs")}
        (directory / "before-each-step").write_text(_BEFORE_EACH_STEP.format(**places))

    @property
    def sudo_calls(self):
        """The commands that jobs have given to sudo, which runs none of them."""
        return self._sudo_log.read_text().splitlines()

    def share_pip(self):
        """Let `python3 -m venv` borrow the machine's pip, which saves each job some seconds."""
        append_to(self.directory / "before-each-step", _SHARE_PIP)

    def add_program(self, name, script):
        """Put a shell script on the jobs' PATH."""
        program = self.directory / "bin" / name
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def tell_job(self, name, variables, script=""):
        """Give each step of a job, or of "all", these variables, and run a script before it."""
        exports = [f"export {key}={shlex.quote(str(value))}\n" for key, value in variables.items()]
        (self.directory / "jobs" / name).write_text("".join(exports) + script)

    def run(self, command, cwd, variables, on_line):
        """Run the program that plays a service, and hand over its lines. Returns its status."""
        homes = self.directory / "homes"
        (homes / "new/tmp").mkdir(parents=True)
        (homes / "new/.cache").mkdir()
        cache = own_cache(homes / "new/.cache/gpuwheel", *SHARED_CACHE_PARTS)
        (cache / "notes").mkdir()
        for note in self.index.answers:
            shutil.copy(note, cache / "notes")
        with subprocess.Popen(
            confined(command, writable=[self.directory, TEST_CACHE]),
            cwd=cwd,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                for line in process.stdout:
                    on_line(line)
            except BaseException:
                process.kill()
                raise
        shutil.rmtree(homes)
        return process.returncode
