"""A real sshd, Slurm and dockerd of the tests' own. They need root, and listen only locally."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
from pathlib import Path

from gpuwheel.core.process import running
from helpers import append_to, run, wait_for

SLURM = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket={folder}/munge.sock
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=4000
SlurmdParameters=config_overrides
ReturnToService=2
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 \
Features=sm_90,sm_80 Gres=gpu:a100:1,gpu:h100:1
PartitionName=main Nodes=localhost Default=YES
PartitionName=gpus Nodes=localhost
PartitionName=short Nodes=localhost MaxTime=20
PartitionName=urgent Nodes=localhost PriorityTier=2
PartitionName=closed Nodes=localhost State=DOWN
"""


def succeeds(*command, **options):
    return subprocess.run(command, capture_output=True, **options).returncode == 0


@contextlib.contextmanager
def sshd(folder):
    """Yields the address, the value for GPUWHEEL_SSH, and the daemon."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\nUsePAM yes\n"
    )
    (folder / "ssh").write_text(f"IdentityFile {folder}/user\nUserKnownHostsFile {folder}/known\n")
    Path("/run/sshd").mkdir(exist_ok=True)
    with running(["/usr/sbin/sshd", "-D", "-f", folder / "sshd"]) as daemon:
        wait_for(
            lambda: succeeds("ssh", "-F", folder / "ssh", f"-p{port}", "127.0.0.1", "true"), 30
        )
        yield f"ssh://root@127.0.0.1:{port}", f"ssh -F {folder}/ssh", daemon


@contextlib.contextmanager
def slurm(folder):
    """In a network of its own, as Slurm listens on every address. Yields its clients' variables."""
    (folder / "slurm.conf").write_text(SLURM.format(folder=folder))
    (folder / "gres.conf").touch()
    # Slurm takes a GPU's index from the end of its node's name.
    for index, kind in enumerate(("a100", "h100")):
        node = folder / f"gpu{index}"
        os.mknod(node, stat.S_IFCHR | 0o600, Path("/dev/null").stat().st_rdev)
        append_to(folder / "gres.conf", f"Name=gpu Type={kind} File={node}\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    # With 127.0.0.1 alone, getaddrinfo takes the machine to have no IPv4.
    network = "hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo"
    holder = ["unshare", "-nu", "sh", "-ec", f"{network}; touch {folder}/up; exec sleep infinity"]
    env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{folder}:{os.environ['PATH']}"}
    with contextlib.ExitStack() as daemons:
        enter = ["nsenter", "-n", "-u", f"--target={daemons.enter_context(running(holder)).pid}"]
        wait_for((folder / "up").exists, 30)
        for client in ("srun", "scancel", "squeue", "sinfo", "scontrol"):
            (folder / client).write_text(
                f'#!/bin/sh\nexec {" ".join(enter)} {shutil.which(client)} "$@"\n'
            )
            (folder / client).chmod(0o755)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        daemons.enter_context(
            running(["/usr/sbin/munged", "-Ff", f"--socket={folder}/munge.sock", *files])
        )
        wait_for((folder / "munge.sock").exists, 30)
        for daemon in ("slurmctld", "slurmd"):
            daemons.enter_context(running([*enter, f"/usr/sbin/{daemon}", "-D"], env=env))
        idle = ["sinfo", "--noheader", "--states=idle", "--format=%n"]
        wait_for(lambda: subprocess.run(idle, env=env, capture_output=True).stdout, 60)
        yield env


@contextlib.contextmanager
def dockerd(folder):
    """A daemon with no network, which finds its GPU hook on today's PATH. Yields DOCKER_HOST."""
    url = f"unix://{folder}/docker.sock"
    (folder / "daemon.json").write_text("{}")
    command = ["unshare", "-mn", "dockerd", f"--config-file={folder}/daemon.json", f"--host={url}"]
    command += [f"--pidfile={folder}/pid", f"--data-root={folder}/data", f"--exec-root={folder}/x"]
    command += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    with running(command, stdout=subprocess.DEVNULL) as daemon:
        wait_for(lambda: succeeds("docker", f"--host={url}", "version"), 60)
        try:
            yield url
        finally:
            daemon.terminate()
            daemon.wait(60)
