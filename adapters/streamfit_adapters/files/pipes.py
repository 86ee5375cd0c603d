"""Standard input and named pipes."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from streamfit import limits
from streamfit.errors import SourceError
from streamfit_adapters.files.content import CHUNK_BYTES, MAGIC_BYTES, PARQUET, ZIP, decoded
from streamfit_adapters.files.locations import File
from streamfit_adapters.files.options import FileOptions

IDLE_SECONDS = 0.25


class Pipe:
    """Content that can be read once. A thread waits for it, so that the run never has to."""

    seekable = is_growing = False
    _PIECE_BYTES = 2**16
    _GATHER_SECONDS = 0.05

    def __init__(self, file: File, options: FileOptions) -> None:
        self._pieces: queue.Queue[bytes | Exception | None] = queue.Queue(
            CHUNK_BYTES // self._PIECE_BYTES
        )
        self.file, self.head = file, b""  # `head` has what came before the reading began
        self.ended = self._closed = False
        threading.Thread(target=self._pump, args=(file, options), daemon=True).start()

    @property
    def is_full(self) -> bool:
        return len(self.head) >= 3 * limits.LINE_BYTES

    def fill(self) -> bool:
        """Add to the head what arrives shortly, and tell whether there is any news."""
        self.head += (chunk := self._next())
        return bool(chunk) or self.ended

    def read(self, start: int, end: int) -> bytes:
        return self.head[start:end]

    def chunks(self, start: int, end: int | None = None) -> Iterator[bytes]:
        """The head, then whatever arrives; an empty chunk after each quiet spell."""
        for at in range(start, len(self.head), CHUNK_BYTES):
            yield self.head[at : at + CHUNK_BYTES]
        while not self.ended:
            yield self._next()

    def _next(self) -> bytes:
        pieces: list[bytes] = []
        deadline = time.monotonic() + IDLE_SECONDS
        with suppress(queue.Empty):
            while len(pieces) < self._pieces.maxsize and not self.ended:
                piece = self._pieces.get(timeout=max(deadline - time.monotonic(), 0))
                if isinstance(piece, Exception):
                    raise piece
                deadline = min(deadline, time.monotonic() + self._GATHER_SECONDS)
                self.ended = piece is None
                pieces.append(piece or b"")
        return b"".join(pieces)

    def close(self) -> None:
        self._closed = True
        with suppress(queue.Empty):  # make room, in case the thread is waiting for some
            self._pieces.get_nowait()

    def _pump(self, file: File, options: FileOptions) -> None:
        try:
            with file.open() as stored:
                magic = stored.peek(MAGIC_BYTES)  # type: ignore[attr-defined]
                if magic.startswith((PARQUET + b"\x15", ZIP)):
                    raise SourceError(
                        f"{file.name} holds Parquet, xlsx or zip, which cannot be read from a "
                        "pipe; give the file's path"
                    )
                for piece in decoded(stored, magic, options, self._PIECE_BYTES):
                    self._pieces.put(piece)
                    if self._closed:
                        return
            self._pieces.put(None)
        except Exception as error:
            self._pieces.put(error)
