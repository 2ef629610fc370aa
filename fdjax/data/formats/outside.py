"""A reader from outside fdjax, whose exceptions become the faults of single episodes."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from operator import index as whole

from fdjax.config.data import DataSettings
from fdjax.data.formats.frames import Frame
from fdjax.data.formats.protocol import DatasetInfo, EpisodeMeta, check_episode_count
from fdjax.data.formats.reader import Columns, Reader
from fdjax.errors import EpisodeError, UserError
from fdjax.runtime.plugins import code_digest
from fdjax.storage.sources import Source


class GuardedReader(Reader):
    """A library such as h5py raises whatever the damage to a file leads to."""

    def __init__(self, source: Source, settings: DataSettings, kind: type[Reader]) -> None:
        super().__init__(source, settings)
        self._kind = kind
        with _reported(UserError, f"{kind.__name__} cannot open {source}"):
            self._reader = reader = kind(source, settings)
            described = isinstance(getattr(reader, "info", None), DatasetInfo)
            if not (described and hasattr(reader, "ids") and hasattr(reader, "source")):
                raise UserError(
                    f"{kind.__name__}.__init__ must call super().__init__, then set self.ids, and self.info "
                    "to a DatasetInfo. See docs/extending.md."
                )
            self.info, self.ids = reader.info, frozenset(map(whole, reader.ids))
        if not self.ids:
            raise UserError(f"{kind.__name__} finds no episode in {source}. Check the path.")
        check_episode_count(len(self.ids), source)
        self.name, self.format = reader.name, reader.format or kind.__name__
        self.nested, self.states_fps = reader.nested, reader.states_fps
        self.other_splits = reader.other_splits

    @classmethod
    def recognises(cls, source: Source) -> bool:
        """It has no format of its own."""
        return False

    def meta(self, index: int) -> EpisodeMeta:
        try:
            with self._reading("it"):
                meta = self._reader.meta(index)
                meta = replace(meta, index=index, length=whole(meta.length), data_file=str(meta.data_file))
        except EpisodeError as error:
            return EpisodeMeta(index, 0, fault=str(error))
        return meta if meta.length > 0 or meta.fault else replace(meta, length=0, fault="it has no rows")

    def table(self, meta: EpisodeMeta, columns: Sequence[str]) -> Columns:
        with self._reading(meta.place):
            return self._reader.table(meta, columns)

    def frames(self, meta: EpisodeMeta, camera: str, rows: Sequence[int]) -> Iterator[Frame]:
        with self._reading(f"{camera} in {meta.place}"):
            yield from self._reader.frames(meta, camera, rows)

    def stamp(self, meta: EpisodeMeta) -> object:
        if meta.fault:
            return None
        code = [code_digest(kind) for kind in self._kind.__mro__ if issubclass(kind, Reader)]
        with _reported(UserError, f"{self._kind.__name__} cannot stamp episode {meta.index}"):
            return self._kind.__qualname__, code, repr(self._reader.stamp(meta))

    def _reading(self, what: str) -> AbstractContextManager[None]:
        return _reported(EpisodeError, f"{self._kind.__name__} cannot read {what}")


@contextmanager
def _reported(kind: type[UserError], message: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise kind(f"{message} ({type(error).__name__}: {cause})") from error
