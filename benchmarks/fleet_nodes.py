"""Plays the heads and agents of many mostly quiet clusters: `python -m benchmarks.fleet_nodes CLUSTERS PORT`.

Each node has an address of its own, 127.2.CLUSTER.NODE. One cluster in twenty has a job that keeps printing.
"""

import asyncio
import email.utils
import random
import resource
import sys
import time

import orjson
from aiohttp import web

NODES, WORKERS, OWN_LOGS = 5, 50, 49  # with five files for each worker, and a job's log, 300 files a node
FAULTY = (1, 2)  # this agent fails for one minute in ten, so its logs are read through the head at times
BEGAN = time.time()
QUIET_SINCE = email.utils.formatdate(BEGAN - 3600, usegmt=True)


def address(cluster, node):
    return f"127.2.{cluster}.{node + 1}"


def node_id(cluster, node):
    return f"{cluster + 1:028x}{node:028x}"


def file_names():
    names = ["raylet.out", "job-driver-train.log", *(f"dashboard_{n}.log" for n in range(OWN_LOGS - 1))]
    for worker in (f"{n:056x}" for n in range(WORKERS)):
        names += [f"worker-{worker}-01000000-7.{end}" for end in ("out", "err")]
        names += [f"python-core-worker-{worker}_7.log", f"events/event_{worker}.log", f"export_events/{worker}.log"]
    return names


def is_printing(cluster, node, name):
    return cluster % 20 == 0 and node == 0 and name == "job-driver-train.log"


def log(cluster, node, name):
    if name == "raylet.out":
        return f"node_id={node_id(cluster, node)}\n".encode()
    lines = int(time.time() - BEGAN) if is_printing(cluster, node, name) else len(name) % 2 * 20
    return b"a line of some log\n" * lines


def summary(cluster, node, port):
    """As large as a real node's, about 17 kB, with gauges that move a little."""
    counters = {f"numSomeCounter{n}": 0 for n in range(22)}
    workers = [{"workerId": f"{n:056x}", "actorId": "f" * 32, "numExecutedTasks": 9, **counters} for n in range(12)]
    raylet = {"nodeId": node_id(cluster, node), "state": "ALIVE", "isHeadNode": node == 0, "coreWorkersStats": workers}
    return {
        "now": time.time(),
        "ip": address(cluster, node),
        "cpu": random.uniform(1, 3),
        "mem": [2**34, 2**33 + random.randrange(2**20), 50.0, 2**33],
        "cmdline": [f"--some-raylet-flag-{n}=/a/long/path/to/something/in/the/session/folder" * 2 for n in range(60)],
        "raylet": raylet | {"dashboardAgentListenPort": port},
    }


def handler(port):
    listing = orjson.dumps({"data": {"result": {"internal": file_names()}}})
    summaries = {}

    async def handle(request):
        _, _, cluster, node = map(int, request.transport.get_extra_info("sockname")[0].split("."))
        path, busy = request.path, cluster % 20 == 0
        if path.startswith("/logs/"):
            name = path.removeprefix("/logs/")
            if (cluster, node - 1) == FAULTY and int(time.time() - BEGAN) % 600 >= 540:
                return web.Response(status=503)
            part = log(cluster, node - 1, name)[request.http_range]
            headers = {} if is_printing(cluster, node - 1, name) else {"Last-Modified": QUIET_SINCE}
            return web.Response(body=part, status=206 if part else 416, headers=headers)
        if path == "/api/v0/logs/file":
            return web.Response(body=log(cluster, int(request.query["node_id"][-1]), request.query["filename"]))
        if path == "/api/version":
            body = {"ray_version": "2.61.0", "session_name": f"session_2026-01-01_00-00-00_000000_{cluster}"}
        elif path == "/api/jobs/":
            body = [{"submission_id": "train", "job_id": "01000000", "status": "RUNNING" if busy else "SUCCEEDED"}]
        elif path == "/nodes":
            nodes = summaries.get(cluster) or summaries.setdefault(
                cluster, [summary(cluster, n, port) for n in range(NODES)]
            )
            body = {"data": {"summary": [item | {"now": time.time(), "cpu": random.uniform(1, 3)} for item in nodes]}}
        elif path.startswith("/nodes/"):
            body = {"data": {"detail": summary(cluster, int(path[-1]), port)}}
        else:
            body = {"result": True, "data": {"result": {"result": []}}}
        return web.Response(
            body=listing if path == "/api/v0/logs" else orjson.dumps(body), content_type="application/json"
        )

    return handle


async def main(clusters, port):
    runner = web.ServerRunner(web.Server(handler(port), access_log=None))
    await runner.setup()
    for cluster in range(clusters):
        for node in range(NODES):
            await web.TCPSite(runner, address(cluster, node), port).start()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2])))
