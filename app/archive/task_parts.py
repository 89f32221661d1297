"""Folds files of task frames into Parquet parts, in smaller pieces where they would not fit in memory."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from app.archive import event_frames, frames, task_sql
from app.archive.engine import Connection

_PART_FILE = "FORMAT parquet, COMPRESSION lz4, ROW_GROUP_SIZE 2048, WRITE_BLOOM_FILTER false"
_SMALLER = (16 << 20, 2 << 20)  # bytes of JSON; for long tracebacks or runtime environments, or beside other work


def fold(cursor: Connection, files: Sequence[Path], scratch: Path, target: Path) -> list[Path]:
    """The parts, whose paths begin with `target`. `scratch` is made and removed. This blocks."""

    def write(sql: str, number: int) -> Path:
        path = scratch / f"{number}.parquet"
        cursor.execute(f"COPY ({sql}) TO {task_sql.literal(path)} ({_PART_FILE})")
        return path

    def in_pieces(size: int, *smaller: int) -> list[Path]:
        written, events = [], scratch / "piece.zst"
        try:
            for number, piece in enumerate(_pieces(files, size)):
                events.write_bytes(frames.compress(piece, 1))
                written.append(write(task_sql.fold(events), number))
        except duckdb.OutOfMemoryException:
            if not smaller:
                raise
            return in_pieces(*smaller)
        return written

    scratch.mkdir()
    try:
        try:
            parts = [write(task_sql.fold(*event_frames.sort_out(files, scratch)), 0)]
        except duckdb.OutOfMemoryException:
            parts = in_pieces(*_SMALLER)
        return [path.replace(f"{target}-{path.name}") for path in parts]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _pieces(files: Sequence[Path], size: int) -> Iterator[bytes]:
    """Whole lines, up to the one that passes `size`."""
    held = bytearray()
    for frame in itertools.chain.from_iterable(frames.scan(file.read_bytes()) for file in files):
        held += frame.data()
        while end := held.find(b"\n", size) + 1:
            yield bytes(held[:end])
            del held[:end]
    if held:
        yield bytes(held)
