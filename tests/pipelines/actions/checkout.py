"""A stand-in for actions/checkout, which fetches the refs that the real one fetches."""

import base64
import os
import subprocess
from pathlib import Path

from pipelines.actions.toolkit import ActionFailed, boolean, set_output

_ALL_TAGS = "+refs/tags/*:refs/tags/*"


def checkout(inputs):
    if "contents" not in os.environ["STAND_IN_PERMISSIONS"].split():
        raise ActionFailed("Repository not found: the job's token may not read the contents")
    ref, commit = os.environ["GITHUB_REF"], os.environ["GITHUB_SHA"]
    server = os.environ["GITHUB_SERVER_URL"]
    directory = Path(os.environ["GITHUB_WORKSPACE"], inputs["path"])
    directory.mkdir(parents=True, exist_ok=True)

    def git(*args):
        done = subprocess.run(["git", *args], cwd=directory, capture_output=True, text=True)
        if done.returncode:
            raise ActionFailed(f"git {args[0]} failed: {done.stderr}")
        return done.stdout.strip()

    # The real action empties a directory that is not a clone yet, and with it an earlier download.
    if not (directory / ".git").exists():
        subprocess.run(["find", directory, "-mindepth", "1", "-delete"], check=True)
        git("init", "--quiet")
        git("remote", "add", "origin", f"{server}/{os.environ['GITHUB_REPOSITORY']}")
    elif boolean(inputs, "clean"):
        git("clean", "-ffdx")

    kind, name = ref.removeprefix("refs/").split("/", 1)
    local = {"heads": f"refs/remotes/origin/{name}", "pull": f"refs/remotes/pull/{name}"}
    refspecs = [f"+{ref}:{local.get(kind, ref)}"]
    depth = int(inputs["fetch-depth"])
    shallow = [f"--depth={depth}"] if depth > 0 else []
    if not shallow:
        refspecs += ["+refs/heads/*:refs/remotes/origin/*", _ALL_TAGS]
    elif boolean(inputs, "fetch-tags"):
        refspecs.append(_ALL_TAGS)
    git("fetch", "--no-tags", *shallow, os.environ["STAND_IN_REPOSITORY"], *refspecs)

    if kind == "heads":
        git("checkout", "--force", "-B", name, commit)
    else:
        git("checkout", "--force", local.get(kind, ref))
    if git("rev-parse", "HEAD") != commit:
        raise ActionFailed(f"the ref {ref} does not point to the expected commit {commit}")

    if inputs["submodules"].lower() in ("true", "recursive"):
        recursive = ["--recursive"] if inputs["submodules"].lower() == "recursive" else []
        update = ["submodule", "update", "--init", "--force", *shallow, *recursive]
        git("-c", "protocol.file.allow=always", *update)
    if boolean(inputs, "persist-credentials"):
        login = base64.b64encode(f"x-access-token:{inputs['token']}".encode()).decode()
        git("config", f"http.{server}/.extraheader", f"AUTHORIZATION: basic {login}")
    set_output("ref", ref)
    set_output("commit", commit)
