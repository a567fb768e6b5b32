"""Machines on a network of their own, made of namespaces. It takes root.

No namespace has a name, and each machine's first process ends when the test's does. So nothing
stays behind, however the test ends. The network has no way out, and the host's is not touched.
"""

import ctypes
import os
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from rig import TIMEOUT

LIBC = ctypes.CDLL(None, use_errno=True)
# No machine has it, so what is sent there is lost without a word.
NOWHERE = "02:00:00:00:00:00"


class Machine:
    """It has its own network, processes and mounts."""

    def __init__(self, address=None):
        self.address = address
        own = ("--net", "--pid", "--mount-proc", "--fork", "--kill-child")
        self._holder = subprocess.Popen(
            ["unshare", *own, "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "no namespaces could be made: run this as root"
        self.pid = self._holder.pid
        self._children = []
        self.do("ip", "link", "set", "lo", "up")

    def start(self, *words, cwd="/", **options):
        kinds = {"net": "net", "mount": "mnt", "pid": "pid_for_children"}
        enter = [f"--{kind}=/proc/{self.pid}/ns/{name}" for kind, name in kinds.items()]
        line = ["nsenter", *enter, "env", f"--chdir={cwd}", *map(str, words)]
        self._children.append(subprocess.Popen(line, text=True, **options))
        return self._children[-1]

    def do(self, *words, cwd="/"):
        process = self.start(*words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=5 * TIMEOUT)
        assert process.returncode == 0, errors
        return output

    def ram_disk(self, folder):
        """Also hides what the folder holds for the other machines."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.do("mount", "-t", "tmpfs", "none", folder)

    def network(self):
        """Sockets that this thread makes meanwhile are the machine's."""
        return _entered(f"/proc/{self.pid}/ns/net", "net")

    @contextmanager
    def hosting(self):
        """What this thread starts meanwhile is on the machine's network, and ends with it."""
        with self.network(), _entered(f"/proc/{self.pid}/ns/pid_for_children", "pid_for_children"):
            yield

    def close(self):
        """The kernel kills all its processes at once."""
        self._holder.stdin.close()
        for process in self._children:
            process.wait(TIMEOUT)
        self._holder.wait(TIMEOUT)


class Network:
    def __init__(self):
        self._stack = ExitStack()
        self.switch = self._stack.enter_context(closing(Machine()))
        self.switch.do("ip", "link", "add", "name", "switch", "up", "type", "bridge")
        self._count = 0

    def machine(self):
        self._count += 1
        machine = self._stack.enter_context(closing(Machine(f"10.0.0.{self._count}")))
        port = f"port{self._count}"
        plug = ("ip", "link", "add", "name", port, "master", "switch", "up", "type", "veth")
        with self.switch.network():
            subprocess.run([*plug, "peer", "name", "eth0", "netns", str(machine.pid)], check=True)
        machine.do("ip", "address", "add", f"{machine.address}/24", "dev", "eth0")
        machine.do("ip", "link", "set", "eth0", "up")
        return machine

    @contextmanager
    def cut(self, one, *others):
        """Between it and each of the others, every packet is lost."""
        pairs = [pair for other in others for pair in ((one, other), (other, one))]
        for here, there in pairs:
            wrong = ("lladdr", NOWHERE, "nud", "permanent")
            here.do("ip", "neighbour", "replace", there.address, "dev", "eth0", *wrong)
        yield
        for here, there in pairs:
            here.do("ip", "neighbour", "delete", there.address, "dev", "eth0")

    def close(self):
        self._stack.close()


@contextmanager
def _entered(path, kind):
    with Path(f"/proc/thread-self/ns/{kind}").open() as before, Path(path).open() as wanted:
        _set_namespace(wanted)
        try:
            yield
        finally:
            _set_namespace(before)


def _set_namespace(file):
    if LIBC.setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
