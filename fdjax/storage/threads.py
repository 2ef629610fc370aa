"""Work on several episodes at once, in order and in bounded memory. Decoders and NumPy release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, Queue
from threading import Thread
from typing import Any, Generic, TypeVar

Tag = TypeVar("Tag")
Item = TypeVar("Item")

_END = object()


def cores() -> int:
    """Those that this process may use, which under a scheduler are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def mapped(
    function: Callable[[Tag], Item], inputs: Iterable[Tag], threads: int
) -> Generator[Item, None, None]:
    """Unlike `Executor.map`, it takes only `threads` inputs ahead."""
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[Item]] = deque()
        for given in inputs:
            started.append(pool.submit(function, given))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def read_ahead(
    sources: Iterable[tuple[Tag, Iterator[Item]]], threads: int, depth: int
) -> Iterator[tuple[Tag, Iterator[Item]]]:
    """The same pairs, while threads read `depth` items ahead in this source and in the next `threads`.

    A source's error is raised where its items end. Asking for the next pair abandons the last one.
    """
    readers: deque[tuple[Tag, _Reader[Item]]] = deque()

    def hand_over(keep: int) -> Iterator[tuple[Tag, Iterator[Item]]]:
        while len(readers) > keep:
            tag, reader = readers[0]
            yield tag, reader.items()
            readers.popleft()[1].stop()

    try:
        for tag, source in sources:
            readers.append((tag, _Reader(source, depth)))
            yield from hand_over(keep=threads)
        yield from hand_over(keep=0)
    finally:
        for _, reader in readers:
            reader.stop()


class _Reader(Generic[Item]):
    def __init__(self, source: Iterator[Item], depth: int) -> None:
        self._queue: Queue[Any] = Queue(depth)
        self._stopped = False
        self._error: BaseException | None = None
        self._thread = Thread(target=self._read, args=(source,), daemon=True)
        self._thread.start()

    def items(self) -> Iterator[Item]:
        while (item := self._queue.get()) is not _END:
            yield item
        if self._error is not None:
            raise self._error

    def stop(self) -> None:
        self._stopped = True
        while self._thread.is_alive():
            # It may be waiting for room.
            with suppress(Empty):
                self._queue.get_nowait()
            self._thread.join(0.01)

    def _read(self, source: Iterator[Item]) -> None:
        try:
            for item in source:
                self._queue.put(item)
                if self._stopped:
                    return
        except BaseException as error:
            self._error = error
        self._queue.put(_END)
