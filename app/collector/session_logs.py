"""Pulls the logs of every node of one session: from the watched folder, else an agent, else the head."""

import asyncio
import contextlib
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from app.aio.tasks import map_limited
from app.archive.log_index import SHARED_FOLDER
from app.archive.rows import Table
from app.archive.spool import SpoolFull
from app.archive.store import Archive
from app.collector.activity import Activity, Node
from app.collector.log_copier import LogCopier, is_rewritten
from app.collector.log_schedule import LogSchedule
from app.collector.row_writer import RowWriter
from app.collector.urgency import Urgency
from app.model.errors import Unavailable
from app.model.record import SessionKey
from app.ray_api.client import RayClient
from app.ray_api.log_sources import AgentLogs, FolderLogs, HeadLogs, Listing, LogSource
from app.sources.base import Target

MAX_FILES = 200_000  # of one node
_AGENT_RETRY = 60  # poll intervals
_LIST_QUIET, _LIST_ACTIVE = 36, 2


@dataclass
class _NodeLogs:
    schedule: LogSchedule
    listing: Listing = field(default_factory=dict)
    listed: float = 0.0
    listed_for: tuple[frozenset[str], frozenset[str]] | None = None  # the workers and jobs at that time
    events: int = 0
    agent: AgentLogs | None = None
    agent_retry: float = 0.0


def _own_names(listing: Collection[str]) -> list[str]:
    """A rotated file is part of the log that it was rotated from."""
    return [name for name in listing if not (re.search(r"\.[1-5]$", name) and name[:-2] in listing)][:MAX_FILES]


class SessionLogs:
    def __init__(self, key: SessionKey, archive: Archive, rows: RowWriter, interval: float) -> None:
        self._key, self._archive, self._rows, self._interval = key, archive, rows, interval
        self._copier: LogCopier | None = None
        self._nodes: dict[str, _NodeLogs] = {}
        self._folder: Listing = {}
        self.gaps: set[str] = set()

    async def pull(self, target: Target, head: RayClient | None, activity: Activity, urgency: Urgency) -> None:
        copier = self._copier = self._copier or await self._resume()
        await copier.flush()
        copier.confirmed.clear()
        nodes = activity.nodes
        try:
            if target.logs:
                home = next((node.hostname for node in nodes.values() if node.head), None)
                homes = {key: {"shared": home in (None, node.hostname)} for key, node in nodes.items()}
                await self._rows.store(Table.LOG_HOMES, homes)
                nodes = {key: node for key, node in nodes.items() if not homes[key]["shared"]}
                await self._pull_folder(copier, target.logs, urgency)
            self._nodes = {key: self._nodes.get(key) or _NodeLogs(LogSchedule(self._interval)) for key in nodes}
            await map_limited(
                lambda key: self._pull_node(copier, key, nodes[key], target, head, activity, urgency),
                nodes,
                8,
            )
        finally:
            await copier.flush()

    async def _resume(self) -> LogCopier:
        """Goes on where the stored logs end."""
        await self._archive.spool.flush(self._key)
        workspace = await self._archive.workspaces.get(self._key)
        await workspace.catch_up(logs_only=True)
        return LogCopier(self._key, self._archive.spool, await asyncio.to_thread(workspace.log_files))

    async def _pull_folder(self, copier: LogCopier, folder: Path, urgency: Urgency) -> None:
        source = FolderLogs(folder)
        listing = await source.list()
        for name in _own_names(listing):
            skipped = is_rewritten(name) and name in self._folder and urgency < Urgency.JOB_END
            if listing[name] != self._folder.get(name) and not skipped:
                await copier.copy(source, SHARED_FOLDER, name, listing)
                self._folder[name] = listing[name]

    async def _pull_node(
        self,
        copier: LogCopier,
        key: str,
        node: Node,
        target: Target,
        head: RayClient | None,
        activity: Activity,
        urgency: Urgency,
    ) -> None:
        logs, through_head = self._nodes[key], HeadLogs(head, key) if head else None
        agent = target.agent(node.summary)
        sources: list[LogSource] = [through_head] if through_head else []
        if agent and (time.monotonic() >= logs.agent_retry or (urgency is Urgency.END and not head)):
            if logs.agent is None or logs.agent.agent != agent:
                logs.agent = AgentLogs(agent, key)
            sources.insert(0, logs.agent)
        # The head lists a whole node in one request.
        for source in reversed(sources):
            if not self._listing_is_due(logs, node, activity, urgency):
                break
            with contextlib.suppress(Unavailable):
                logs.listing = await source.list()
                logs.listed, logs.events = time.monotonic(), activity.events
                logs.listed_for = (node.workers, frozenset(activity.running_jobs))
                for name in _own_names(logs.listing):
                    logs.schedule.add(name)
                if len(logs.listing) > MAX_FILES:
                    self.gaps.add(f"Node {key} has over {MAX_FILES} log files; the rest are not recorded.")
                break
        for source in sources:
            try:
                await self._pull_files(copier, source, key, activity, urgency)
                break
            except SpoolFull:
                raise
            except Unavailable:
                if source is logs.agent:
                    logs.agent_retry = time.monotonic() + _AGENT_RETRY * self._interval

    def _listing_is_due(self, logs: _NodeLogs, node: Node, activity: Activity, urgency: Urgency) -> bool:
        rounds = (time.monotonic() - logs.listed) / self._interval
        return (
            urgency > Urgency.ROUTINE
            or logs.listed_for != (node.workers, frozenset(activity.running_jobs))
            or rounds > (_LIST_QUIET if logs.events == activity.events else _LIST_ACTIVE)
        )

    async def _pull_files(
        self, copier: LogCopier, source: LogSource, key: str, activity: Activity, urgency: Urgency
    ) -> None:
        logs = self._nodes[key]

        async def pull(name: str) -> None:
            first, last = logs.schedule.is_first_pull(name), logs.schedule.is_last_pull(name, activity)
            grew = await copier.copy(source, key, name, logs.listing)
            quiet_for = source.quiet_for if grew or first else 0.0  # it parses dates, which most pulls can do without
            logs.schedule.pulled(name, grew=grew, quiet_for=quiet_for, size=copier.size(key, name), last=last)

        due = logs.schedule.due(activity, urgency, whole_files=isinstance(source, HeadLogs))
        await map_limited(pull, due, 4 if urgency is Urgency.END else 1)
