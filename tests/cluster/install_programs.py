"""Usage: FOLDER [PROGRAM...]. Installs programs from conda-forge, by default the tests' own. Needs no conda client."""

import asyncio
import os
import sys

import rattler

PROGRAMS = [
    "kubernetes-server 1.34.3.*",
    "kubernetes-node 1.34.3.*",
    "kubernetes-client 1.34.3.*",
    "kubernetes-helm 4.2.*",
    "etcd",
    "coredns",
    "prometheus",
    "seaweedfs",
]


async def install(prefix, programs):
    records = await rattler.solve(["conda-forge"], programs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:] or PROGRAMS))
    # A thread of rattler's may still be handing back the result, and it aborts the process if Python shuts down first.
    os._exit(0)
