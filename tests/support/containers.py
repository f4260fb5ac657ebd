"""Runs the services of a compose file with no Docker engine, in namespaces made for the purpose.

Commands, environment, volumes and health checks come from `docker compose config` and from the
image, which buildah builds. As in a container, a process has a host's network to itself, the
image's files as a read-only root, and the image's user.
"""

import json
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The builder reaches its package index as this machine does.
BUILD_MOUNTS = ("/etc/ssl/certs", "/etc/pip.conf")


def compose_config(file, **variables):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*program, "-f", ROOT / file, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


class Image:
    """A service's Dockerfile, built in `folder` on a base that is given as a tar file."""

    def __init__(self, folder, service, base):
        self._storage = ["--root", folder / "root", "--runroot", folder / "run"]
        empty = self._buildah("from", "scratch")
        self._buildah("add", empty, base, "/")
        self._buildah("config", "--env", "PATH=/usr/sbin:/usr/bin", empty)
        self._buildah("commit", "--rm", empty, "localhost/base")
        context = Path(service["build"]["context"])
        self._buildah(
            *("build", "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"),
            *(f"--volume={path}:{path}:ro" for path in BUILD_MOUNTS if Path(path).exists()),
            *("--file", context / service["build"]["dockerfile"], "--tag=colonnade", context),
        )
        container = self._buildah("from", "--pull-never", "localhost/colonnade")
        self.files = Path(self._buildah("mount", container))
        self.config = json.loads(self._buildah("inspect", container))["OCIv1"]["config"]

    def _buildah(self, *arguments):
        command = ["buildah", "--storage-driver=vfs", *self._storage, *arguments]
        return subprocess.check_output(command, text=True).strip()


class Container:
    def __init__(self, network, host, project, service, *, open_ports=None, proxy=None):
        """Put a service on a new host, which by default lets in the ports that it publishes."""
        self.network, self.service = network, project["services"][service]
        self.image = network.image
        self.user = int(self.image.config["User"])
        self.proxies = {"http_proxy": proxy, "https_proxy": proxy} if proxy else {}
        if open_ports is None:
            open_ports = [port["published"] for port in self.service.get("ports", [])]
        self.namespace = network.add_host(host, open_ports)
        self.root, self.log = network.folder / f"{host}.root", network.folder / f"{host}.log"
        self.root.mkdir()
        self.volumes = {
            volume["target"]: (self._source(project, host, volume), volume.get("read_only", False))
            for volume in self.service["volumes"]
        }

    def up(self):
        """As `docker compose up -d`."""
        command = self._inside([*self._entrypoint(), *self.service["command"]])
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.network.processes.append(self.process)

    def run(self, arguments, expect=0):
        """As `docker compose run --rm SERVICE ARGUMENTS`."""
        done = self.execute([*self._entrypoint(), *shlex.split(arguments)])
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def execute(self, command):
        return subprocess.run(self._inside(command), capture_output=True, text=True)

    def is_healthy(self):
        kind, *command = self.service["healthcheck"]["test"]
        assert kind == "CMD"
        return self.execute(command).returncode == 0

    def await_health(self):
        while not self.is_healthy():
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(1)

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0, self.log.read_text()

    def listening_ports(self):
        command = ["ip", "netns", "exec", self.namespace, "ss", "-Hltn"]
        lines = subprocess.check_output(command, text=True).splitlines()
        return {int(line.split()[3].rpartition(":")[2]) for line in lines}

    def path(self, target):
        return self.volumes[target][0]

    def _entrypoint(self):
        return self.service.get("entrypoint") or self.image.config["Entrypoint"]

    def _source(self, project, host, volume):
        if volume["type"] == "bind":
            return Path(volume["source"])
        name = project["volumes"][volume["source"]]["name"] if "source" in volume else host
        folder = self.network.folder / f"{name}.volume"
        if not folder.exists():  # A new volume starts as a copy of the image's folder.
            subprocess.run(
                ["cp", "-a", f"{self.image.files}{volume['target']}", folder], check=True
            )
        return folder

    def _inside(self, command):
        environment = dict(each.split("=", 1) for each in self.image.config["Env"])
        environment |= self.service.get("environment", {}) | self.proxies
        os.chown(self.network.kernels, self.user, self.user)
        mounts = {"/etc/hosts": (self.network.hosts_file, True), **self.volumes}
        # Shared, or every node of every test would compile the same kernels.
        mounts[environment["NUMBA_CACHE_DIR"]] = (self.network.kernels, False)
        # `ip netns exec` gives the process mounts of its own, which end with it.
        steps = [["mount", "--bind", self.image.files, self.root]]
        for target, (source, read_only) in sorted(mounts.items()):  # Outer folders first.
            place = f"{self.root}{target}"
            steps.append(["mkdir", "-p", place] if source.is_dir() else ["touch", place])
            steps.append(["mount", "-o", "bind,ro" if read_only else "bind", source, place])
        for kernel_folder in ("/dev", "/proc", "/sys"):
            steps.append(["mount", "--rbind", kernel_folder, f"{self.root}{kernel_folder}"])
        if self.service["read_only"]:
            steps.append(["mount", "-o", "remount,bind,ro", self.root])
        user = f"--userspec={self.user}:{self.user}"
        variables = [f"{name}={value}" for name, value in environment.items()]
        steps.append(["exec", "chroot", user, self.root, "env", "-i", *variables, *command])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["ip", "netns", "exec", self.namespace, "sh", "-c", script]
