"""Splitting a batch gives the same lines whichever way it is spelled."""

import json

import orjson
import pytest

from app.ray_api.batches import split_batch
from tests.support import events

LOOKALIKE = '},{"eventId": and }, {"eventId"'


@pytest.mark.parametrize("encode", [orjson.dumps, json.dumps, lambda batch: json.dumps(batch, sort_keys=True)])
@pytest.mark.parametrize("extra", [{}, {"message": LOOKALIKE}, {"nested": [{"eventId": 1}, {"eventId": 2}]}])
def test_each_event_becomes_one_line(encode, extra):
    batch = [event | extra for event in events.tasks(range(3))]
    body = encode(batch)
    [found] = split_batch(body if isinstance(body, bytes) else body.encode()).sessions.values()
    assert [*map(orjson.loads, found.tasks.splitlines())] == sorted(batch, key=lambda event: event["eventType"])
    assert (found.task_count, found.others) == (6, b"")
