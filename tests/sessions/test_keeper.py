"""Other processes hear of every record that reaches storage."""

import asyncio

import pytest

from app.archive.catalog import Catalog
from app.model import observations as seen
from app.model.errors import Unavailable
from app.model.record import Record, Recording
from app.sessions import Sessions
from app.sessions.keeper import Keeper
from app.storage import open_storage


@pytest.mark.parametrize("interruption", [asyncio.CancelledError, Unavailable])
async def test_a_record_is_announced_though_its_write_seemed_to_fail(tmp_path, monkeypatch, interruption):
    storage, sessions = open_storage(str(tmp_path), {}), Sessions("writer")
    keeper = Keeper(sessions, Catalog(storage, "writer"), tmp_path, read_only=False)
    names = {"namespace": "local", "cluster": "train", "session": "s", "ray_session": "s", "writer": "writer"}
    record = Record(**names, start_time=1, recording=Recording.SEALED, generation=1)
    sessions.add(record)
    await keeper.save()
    reader, put = Catalog(storage, "reader"), storage.put
    await reader.refresh()

    async def put_but_fail(key, data):
        await put(key, data)
        raise interruption("after the write")

    sessions.apply(record.key, seen.OwnerSeen(job_status="FAILED"))
    monkeypatch.setattr(storage, "put", put_but_fail)
    with pytest.raises(interruption):
        await keeper.admits(record.key)
    monkeypatch.undo()
    await keeper.close()
    assert [item.job_status for item in await reader.refresh()] == ["FAILED"]
