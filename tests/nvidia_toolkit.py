"""A stand-in for NVIDIA's container toolkit: its hook for Docker, and its CDI specification.

It treats a container's files as the real one does, and refuses a path that leads out of the
container, where the real one fails or writes to the host. Run as a program, it is one of the hooks.
"""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

DRIVER = "libcuda.so.580.65.06"
FIRMWARE = "/lib/firmware/nvidia/580.65.06/gsp_ga10x.bin"


def uuid_of(index):
    """Return the UUID of a GPU of smoke/stand_in_driver.c."""
    return f"GPU-{uuid.UUID(bytes=bytes([index]) * 16)}"


def install(home, gpu_count):
    """Lay out a host's driver files and hooks in a directory. The caller adds the file DRIVER."""
    hook = f'exec {sys.executable} {__file__} {home} {gpu_count} "$@"'
    programs = {"nvidia-smi": "echo a stand-in", "nvidia-container-runtime-hook": hook}
    for name, script in programs.items():
        (home / name).write_text(f"#!/bin/sh\n{script}\n")
        (home / name).chmod(0o755)
    (home / "firmware").touch()


def cdi_specification(home, names, programs, libraries):
    """Return what `nvidia-ctk cdi generate` writes for a host with these two directories."""

    def node(name):
        return {"path": f"/dev/stand-in-{name}", "hostPath": "/dev/null"}

    def mount(file, path):
        options = ["ro", "nosuid", "nodev", "bind"]
        return {"hostPath": str(home / file), "containerPath": path, "options": options}

    devices = []
    for index, name in enumerate(names):
        devices.append({"name": name, "containerEdits": {"deviceNodes": [node(index)]}})
    every_node = [node(index) for index in range(len(names))]
    devices.append({"name": "all", "containerEdits": {"deviceNodes": every_node}})
    hook = str(home / "nvidia-container-runtime-hook")
    edits = {
        "deviceNodes": [node("ctl")],
        "mounts": [
            mount("nvidia-smi", f"{programs}/nvidia-smi"),
            mount(DRIVER, f"{libraries}/{DRIVER}"),
            mount("firmware", FIRMWARE),
        ],
        "hooks": [
            {"hookName": "createContainer", "path": hook, "args": [hook, "ldcache", libraries]}
        ],
    }
    kind = "nvidia.com/gpu"
    return {"cdiVersion": "0.5.0", "kind": kind, "devices": devices, "containerEdits": edits}


def inside(root, path):
    """Return the place of a container's path, as a program outside the container follows it."""
    place = (root / path.lstrip("/")).resolve()
    if not place.is_relative_to(root):
        sys.exit(f"{path} leads out of the container")
    return place


def update_ldcache(root, libraries):
    """Do as the CDI hook of toolkit 1.13, which leaves an image with no cache as it is."""
    inside(root, libraries)
    if not inside(root, "/etc/ld.so.cache").exists():
        return
    inside(root, "/etc/ld.so.conf.d").mkdir(exist_ok=True)
    inside(root, "/etc/ld.so.conf.d/nvcr-1.conf").write_text(f"{libraries}\n")
    subprocess.run(["/sbin/ldconfig", "-r", root], check=True)


def prestart(root, pid, variables, home, gpu_count):
    """Do as libnvidia-container, which chooses the directories by the image and not the host."""
    in_namespace = ["/usr/bin/nsenter", "--mount", f"--target={pid}"]

    def mount(source, path):
        place = str(inside(root, path))
        script = 'mkdir -p "${1%/*}"; touch "$1"; mount --bind -o ro "$0" "$1"'
        subprocess.run([*in_namespace, "/bin/sh", "-ec", script, source, place], check=True)

    mount("/dev/null", "/dev/stand-in-ctl")
    for entry in variables["NVIDIA_VISIBLE_DEVICES"].split(","):
        indices = [i for i in range(gpu_count) if entry in ("all", str(i), uuid_of(i))]
        if not indices:
            sys.exit(f"device error: {entry}: unknown device")
        for index in indices:
            mount("/dev/null", f"/dev/stand-in-{index}")

    is_debian = inside(root, "/etc/debian_version").exists()
    libraries = "/usr/lib/x86_64-linux-gnu" if is_debian else "/usr/lib64"
    capabilities = variables.get("NVIDIA_DRIVER_CAPABILITIES", "utility").split(",")
    mount(home / "firmware", FIRMWARE)
    if "utility" in capabilities:
        mount(home / "nvidia-smi", "/usr/bin/nvidia-smi")
    if "compute" in capabilities:
        mount(home / DRIVER, f"{libraries}/{DRIVER}")
    subprocess.run([*in_namespace, "/sbin/ldconfig", "-r", root, libraries], check=True)


def main(home, gpu_count, hook, *arguments):
    os.environ["PATH"] = "/usr/bin:/bin"
    state = json.load(sys.stdin)
    config = json.loads(Path(state["bundle"], "config.json").read_text())
    root = Path(state["bundle"], config["root"]["path"]).resolve()
    if hook == "ldcache":
        update_ldcache(root, *arguments)
    else:
        variables = dict(setting.split("=", 1) for setting in config["process"]["env"])
        prestart(root, state["pid"], variables, Path(home), int(gpu_count))


if __name__ == "__main__":
    main(*sys.argv[1:])
