"""Runs the services of a compose file with no Docker engine, in namespaces made for the purpose.

Commands, environment, volumes and health checks come from `docker compose config` and from the
Dockerfile. As in a container, a process has a host's network to itself, a read-only root and the
image's user. The checkout's own installation stands in for the image.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
SUBNET = "10.74.0"
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc")


def compose_config(file, **variables):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*program, "-f", ROOT / file, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def image_settings(service):
    """Return the last of each instruction in a service's Dockerfile."""
    path = Path(service["build"]["context"], service["build"]["dockerfile"])
    return dict(re.findall(r"^([A-Z]+) (.*)", path.read_text().replace("\\\n", ""), re.MULTILINE))


def run(command, **options):
    subprocess.run(shlex.split(command), check=True, text=True, **options)


class Network:
    """Hosts on one switch, which leads nowhere else."""

    def __init__(self, folder, kernels):
        self.folder, self.kernels = folder, kernels
        self.prefix = f"colonnade-{secrets.token_hex(3)}"
        self.addresses, self.namespaces, self.processes = {}, [], []
        self.hosts_file = folder / "hosts"

    def __enter__(self):
        self.switch = self._add_namespace("switch")
        run(f"ip -n {self.switch} link add switch up type bridge")
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        for namespace in self.namespaces:
            children = subprocess.check_output(["ip", "netns", "pids", namespace], text=True)
            if children:
                subprocess.run(["kill", "-KILL", *children.split()])
            run(f"ip netns delete {namespace}")

    def add_host(self, name, open_ports):
        """Add a host whose firewall drops every inbound connection but to `open_ports`."""
        number = len(self.addresses) + 1
        self.addresses[name] = f"{SUBNET}.{number}"
        host, port = self._add_namespace(name), f"port{number}"
        run(f"ip -n {self.switch} link add {port} type veth peer name eth0 netns {host}")
        run(f"ip -n {self.switch} link set {port} master switch up")
        run(f"ip -n {host} address add {self.addresses[name]}/24 dev eth0")
        run(f"ip -n {host} link set eth0 up")
        run(f"ip -n {host} link set lo up")
        rules = [
            "type filter hook input priority 0; policy drop",
            "iifname lo accept",
            # Only an opening SYN starts a connection, so this needs no connection tracking.
            "tcp flags & (syn | ack) != syn accept",
            *(f"tcp dport {port} accept" for port in open_ports),
        ]
        table = "table ip firewall {\nchain input {\n" + "\n".join(rules) + "\n}\n}\n"
        run(f"ip netns exec {host} nft -f -", input=table)
        lines = [f"{address} {known}\n" for known, address in self.addresses.items()]
        self.hosts_file.write_text("127.0.0.1 localhost\n" + "".join(lines))
        return host

    def _add_namespace(self, name):
        run(f"ip netns add {self.prefix}-{name}")
        self.namespaces.append(f"{self.prefix}-{name}")
        return self.namespaces[-1]


class Container:
    def __init__(self, network, host, project, service, *, open_ports=None):
        """Put a service on a new host, which by default lets in the ports that it publishes."""
        self.network, self.service = network, project["services"][service]
        self.image = image_settings(self.service)
        self.user = int(self.image["USER"])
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
        return self.service.get("entrypoint") or json.loads(self.image["ENTRYPOINT"])

    def _source(self, project, host, volume):
        if volume["type"] == "bind":
            return Path(volume["source"])
        name = project["volumes"][volume["source"]]["name"] if "source" in volume else host
        folder = self.network.folder / f"{name}.volume"
        folder.mkdir(0o700, exist_ok=True)
        os.chown(folder, self.user, self.user)
        return folder

    def _environment(self):
        variables = dict(word.split("=", 1) for word in shlex.split(self.image["ENV"]))
        variables["PATH"] = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        return variables | self.service.get("environment", {})

    def _inside(self, command):
        environment = self._environment()
        os.chown(self.network.kernels, self.user, self.user)
        installation = (
            *SYSTEM_FOLDERS,
            sys.base_prefix,
            sys.prefix,
            ROOT / "common",
            ROOT / "services",
        )
        mounts = {str(path): (Path(path), True) for path in installation if Path(path).exists()}
        mounts |= {"/etc/hosts": (self.network.hosts_file, True), **self.volumes}
        # Shared, or every node of every test would compile the same kernels.
        mounts[environment["NUMBA_CACHE_DIR"]] = (self.network.kernels, False)
        # `ip netns exec` gives the process mounts of its own, which end with it.
        steps = [["mount", "-t", "tmpfs", "-o", "mode=755", "root", self.root]]
        # Outer folders first, or the volume at /tmp would hide a checkout below it.
        for target, (source, read_only) in sorted(mounts.items()):
            place = f"{self.root}{target}"
            if source.is_dir():
                steps.append(["mkdir", "-p", place])
            elif target in self.volumes:
                steps.append(["touch", place])
            steps.append(["mount", "-o", "bind,ro" if read_only else "bind", source, place])
        for kernel_folder in ("/dev", "/proc", "/sys"):
            place = f"{self.root}{kernel_folder}"
            steps += [["mkdir", place], ["mount", "--rbind", kernel_folder, place]]
        if self.service["read_only"]:
            steps.append(["mount", "-o", "remount,ro", self.root])
        user = f"--userspec={self.user}:{self.user}"
        variables = [f"{name}={value}" for name, value in environment.items()]
        steps.append(["exec", "chroot", user, self.root, "env", "-i", *variables, *command])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["ip", "netns", "exec", self.namespace, "sh", "-c", script]
