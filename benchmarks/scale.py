"""Ingest, seal and serve a large session over HTTP, against the baseline B: `python -m benchmarks.scale`."""

import argparse
import asyncio
import contextlib
import gc
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import orjson

from app.storage import open_storage
from benchmarks import measuring
from benchmarks.load import KEPT, Load
from benchmarks.measuring import cpu, fetch, median_time, memory, metric, p99_during, report, report_p99, until_idle
from tests.support.service import Process
from tests.support.standin import StandInHead
from tests.support.storage_fixtures import running_minio

JOB = "filter_keys=job_id&filter_predicates=%3D&filter_values="
ENGINE_CPU = 'afterglow_engine_cpu_seconds_total{engine="seal"}'


def check_against_truth(summary, load):
    """Sealing closes the generator's unfinished tasks as failed."""
    expected = {}
    for name, states in load.truth["by_func_name"].items():
        expected[name] = Counter()
        for state, count in states.items():
            expected[name]["FINISHED" if state == "FINISHED" else "FAILED"] += count * load.copies
    found = summary["data"]["result"]["result"]["node_id_to_summary"]["cluster"]["summary"]
    assert {name: entry["state_counts"] for name, entry in found.items()} == expected


async def record(app, head, load, probe_session):
    """Returns the record, and the seconds from the end of draining to sealed."""
    began = cpu(app)
    for batch in load.batches():
        async with app.http.post(f"{app.events_url}/v1/events/train", data=batch) as response:
            assert response.status == 200
    baseline = load.baseline
    report("B", baseline, unit=" s", note=f"{load.size / 1e6:,.0f} MB of JSON")
    await until_idle(app)  # parts have kept up, as they do at the rate of a real cluster
    ingest = cpu(app) - began - await metric(app, ENGINE_CPU)
    report("CPU for ingest with fsync", ingest / baseline, 1.3, " B")
    recorded = cpu(app) - began
    report("CPU for folding", (recorded - ingest) / baseline, unit=" B")
    await view_running(app, load)
    before = cpu(app)
    idle = await p99_during(app, asyncio.sleep(3), probe_session)
    probing = (cpu(app) - before) / 3
    await head.stop()
    await app.record(load.session, recording="draining")
    before, since = cpu(app), time.monotonic()

    async def sealed():
        while (await app.json(f"/v1/sessions/local/train/{load.session}"))["recording"] != "sealed":
            await asyncio.sleep(0.2)

    report_p99("while sealing", await p99_during(app, sealed(), probe_session), idle)
    seal = await metric(app, "afterglow_seal_seconds_sum")
    sealing = cpu(app) - before - probing * (time.monotonic() - since)  # less what answering the probes takes
    report("CPU for sealing", sealing / baseline, unit=" B")
    report("CPU for everything up to sealed", (recorded + sealing) / baseline, 4, " B")
    report("end of draining to sealed", seal / baseline, 0.7, " B", f"{seal:.2f} s")
    return await app.sealed(load.session), seal, idle


async def view_running(app, load):
    """The head answers errors here, so these come from the recording."""
    job = max(load.truth["by_job"])
    url = f"/sessions/local/train/{load.session}/api/v0/tasks"
    answer = await app.json(f"{url}/summarize?{JOB}{job}")
    assert answer["data"]["result"]["total"] == sum(load.truth["by_job"][job].values())
    for name, path in [("summary", f"{url}/summarize?{JOB}{job}"), ("100 tasks", f"{url}?detail=1&{JOB}{job}")]:
        report(
            f"running session from its recording, a job's {name}", await median_time(app, path, 3) * 1000, unit=" ms"
        )


async def serve(app, url, load, idle, probe_session):
    """Returns the median time of each warm request."""
    check_against_truth(await app.json(f"{url}api/v0/tasks/summarize"), load)
    for job, states in load.truth["by_job"].items():
        # A filter on the attempt is answered from the Parquet files, not from prepared counts.
        query = f"limit=1&{JOB}{job}&filter_keys=attempt_number&filter_predicates=!%3D&filter_values=99"
        assert (await app.json(f"{url}api/v0/tasks?{query}"))["data"]["result"]["total"] == sum(states.values())
    job = sorted(load.truth["by_job"])[5]
    large = f"{url}api/v0/tasks?detail=1&limit=10000&{JOB}{job}"
    reply = await app.read(large)
    parse = []
    gc.freeze()  # else collecting this program's own objects would count as parsing
    for _ in range(5):
        began = time.perf_counter()
        rows = orjson.loads(reply)["data"]["result"]["result"]
        parse.append(time.perf_counter() - began)
        task, count = rows[len(rows) // 2]["task_id"], len(rows)
        del rows
    assert count == 10_000
    took = await median_time(app, large, 7)
    note = f"{took * 1000:.0f} ms for {len(reply) / 1e6:.0f} MB"
    report("10,000 detailed tasks against parsing them", took / statistics.median(parse), 1.5, note=note)

    async def serving():
        for _ in range(30):
            await fetch(app, large)

    report_p99("while serving 10,000 rows", await p99_during(app, serving(), probe_session), idle)
    paths = {
        "jobs": "api/jobs/",
        "nodes": "nodes?view=summary",
        "summary": f"api/v0/tasks/summarize?{JOB}{job}",
        "100 tasks of a job": f"api/v0/tasks?detail=1&limit=100&{JOB}{job}",
        "one task": f"api/v0/tasks?detail=1&limit=1&{JOB.replace('job_id', 'task_id')}{task}",
    }
    return {name: await median_time(app, url + path) for name, path in paths.items()}


async def cold_open(folder, flags, url):
    app = await Process(folder / "log", state_dir=tempfile.mkdtemp(dir=folder), **flags).start()
    try:
        began = time.perf_counter()
        await app.read(f"{url}api/v0/tasks/summarize")
        await app.read(f"{url}api/v0/tasks?limit=100&detail=1")
        return time.perf_counter() - began
    finally:
        await app.close()


async def run(load, folder, bucket):
    print(f"{load.tasks:,} tasks on {'MinIO' if bucket else 'a folder'}")
    flags = {"storage": bucket.url if bucket else str(folder / "history"), "env": bucket.env if bucket else {}}
    flags |= {"poll_interval": 5, "dead_after": 1}
    head, probe = await StandInHead().start(), await StandInHead("session_probe").start()
    head.status = 500
    sources = [f"train={head.url}", f"probe={probe.url}"]
    app = await Process(folder / "log", state_dir=folder / "state", ray=sources, **flags).start()
    try:
        report("idle memory", memory(app, "VmRSS"), 200, " MiB")
        sealed, seal, idle = await record(app, head, load, probe.session)
        warm = await serve(app, sealed["url"], load, idle, probe.session)
        report("peak memory", memory(app), 768 if load.tasks <= 1_000_000 else 1024, " MiB")
    finally:
        await app.close()
        await probe.stop()
    storage = open_storage(flags["storage"], flags["env"])
    tables = sum(item.size for item in await storage.list(f"sessions/local/train/{load.session}/sealed/"))
    await storage.close()
    report("sealed tables, in thirtieths of the JSON", tables / (load.size / 30), 1, note=f"{tables / 1e6:.1f} MB")
    cold = statistics.median([await cold_open(folder, flags, sealed["url"]) for _ in range(3)])
    share = (40 if load.tasks <= 100_000 else 200) / (2 if bucket else 1)
    report(f"cold open, in units of B/{share:g}", cold / (load.baseline / share), 1, note=f"{cold * 1000:.0f} ms")
    return seal, warm


async def main(sizes, places):
    for place in places:
        earlier = None
        for tasks in sizes:
            load = Load(tasks)
            with tempfile.TemporaryDirectory(dir=KEPT) as name, contextlib.ExitStack() as stack:
                bucket = stack.enter_context(running_minio(Path(name))).new_bucket() if place == "minio" else None
                seal, warm = await run(load, Path(name), bucket)
            scaled = earlier and earlier[0] * 10 == tasks
            if scaled:
                report("sealing against a tenth of the tasks", seal / earlier[1], 12)
            for what, took in warm.items():
                if scaled:
                    report(
                        f"warm {what} against a tenth of the tasks",
                        took / earlier[2][what],
                        3,
                        note=f"{took * 1000:.1f} ms",
                    )
                else:
                    report(f"warm {what}", took * 1000, unit=" ms")
            earlier = (tasks, seal, warm)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--storage", choices=["folder", "minio"], nargs="+", default=["folder", "minio"])
    options = parser.parse_args()
    asyncio.run(main(options.tasks, options.storage))
    raise SystemExit(bool(measuring.missed))
