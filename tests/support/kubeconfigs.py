"""Kubeconfigs, an exec plugin and a CONNECT proxy, for the tests of how a cluster is reached."""

import asyncio
import contextlib
import json
import select
import socket
import socketserver
import threading

from qlorajob.controller.kube import Kube

PLUGIN_VERSION = "client.authentication.k8s.io/v1"


def write(path, current=None, **sections):
    """Each of `clusters`, `users` and `contexts` maps names to entries."""
    content = {"apiVersion": "v1", "kind": "Config", "current-context": current}
    for section, entries in sections.items():
        content[section] = [{"name": name, section[:-1]: entry} for name, entry in entries.items()]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def single(folder, cluster, user):
    contexts = {"only": {"cluster": "only", "user": "only"}}
    return write(folder / "config", "only", clusters={"only": cluster}, users={"only": user}, contexts=contexts)


def connected(kubeconfig, work):
    """Return what `work` makes of a connection."""

    async def run():
        async with contextlib.AsyncExitStack() as stack:
            kube = await Kube.connect(kubeconfig and str(kubeconfig))
            stack.push_async_callback(kube.close)
            return await work(kube)

    return asyncio.run(run())


class Plugin:
    """A script that prints the credentials that it was last given, and notes what it was asked."""

    def __init__(self, folder, **settings):
        self._answer, self._asked = folder / "answer", folder / "asked"
        self._asked.touch()
        (folder / "plugin").write_text('#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>"$ASKED"\ncat "$1"\n')
        (folder / "plugin").chmod(0o755)
        entry = {"apiVersion": PLUGIN_VERSION, "command": "./plugin", "args": [str(self._answer)]}
        entry |= {"env": [{"name": "ASKED", "value": str(self._asked)}], "interactiveMode": "Never"}
        self.user = {"exec": entry | settings}

    def gives(self, **status):
        self.prints(json.dumps({"apiVersion": PLUGIN_VERSION, "kind": "ExecCredential", "status": status}))

    def prints(self, text):
        (draft := self._answer.with_suffix(".new")).write_text(text)
        draft.replace(self._answer)

    def fails(self):
        self._answer.unlink(missing_ok=True)

    def questions(self):
        return [json.loads(line) for line in self._asked.read_text().splitlines() if line]


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        proxy = self.server
        proxy.requests.append(list(iter(lambda: self.rfile.readline().decode().strip(), "")))
        if proxy.is_refusing:
            self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", proxy.target_port)) as server, contextlib.suppress(OSError):
            proxy.clients.append(self.connection)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: self.connection, self.connection: server}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)


class ConnectProxy(socketserver.ThreadingTCPServer):
    """Leads every tunnel to one port of the loopback, whichever host is asked for."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.target_port, self.address = target_port, f"127.0.0.1:{self.server_address[1]}"
        self.requests, self.clients, self.is_refusing = [], [], False
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def cut_tunnels(self):
        for client in list(self.clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.cut_tunnels()
        self.server_close()
