"""Hosts in network namespaces of their own. It takes root."""

import secrets
import shlex
import subprocess

SUBNET = "10.74.0"


def run(command, **options):
    subprocess.run(shlex.split(command), check=True, text=True, **options)


class Network:
    """Hosts on one switch, which leads nowhere else."""

    def __init__(self, folder, image=None, kernels=None):
        self.folder, self.image, self.kernels = folder, image, kernels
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

    def add_host(self, name, open_ports, own_hosts=()):
        """Add a host whose firewall admits only `open_ports`, and the numbered `own_hosts`."""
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
            *(f"ip saddr {SUBNET}.{other} accept" for other in own_hosts),
        ]
        table = "table ip firewall {\nchain input {\n" + "\n".join(rules) + "\n}\n}\n"
        run(f"ip netns exec {host} nft -f -", input=table)
        lines = [f"{address} {known}\n" for known, address in self.addresses.items()]
        self.hosts_file.write_text("127.0.0.1 localhost\n" + "".join(lines))
        return host

    def command(self, host, *arguments):
        return ["ip", "netns", "exec", f"{self.prefix}-{host}", *map(str, arguments)]

    def _add_namespace(self, name):
        run(f"ip netns add {self.prefix}-{name}")
        self.namespaces.append(f"{self.prefix}-{name}")
        return self.namespaces[-1]
