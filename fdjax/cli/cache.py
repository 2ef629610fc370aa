"""`fdjax cache`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import tyro
from rich.filesize import decimal

from fdjax.cli.arguments import Overrides, refuse
from fdjax.cli.output import print_table

if TYPE_CHECKING:
    from fdjax.storage.pruning import CacheUsage


@dataclass
class Cache:
    """Show the cache's size, or prune it. What running commands use is kept."""

    older_than: Annotated[float | None, tyro.conf.arg(metavar="DAYS")] = None
    """Remove what has not been used for this long."""
    max_gb: Annotated[float | None, tyro.conf.arg(metavar="GB")] = None
    """Remove the least recently used until the rest fits. 0 empties the cache."""
    dry_run: bool = False
    """Show what would go, and remove nothing."""

    def __call__(self, overrides: Overrides) -> None:
        from fdjax.storage.pruning import prune_cache

        refuse(overrides)
        for usage in prune_cache(older_than_days=self.older_than, max_gb=self.max_gb, dry_run=self.dry_run):
            self._print(usage)

    def _print(self, usage: "CacheUsage") -> None:
        print(f"{usage.location}: {decimal(sum(share.bytes for share in usage.kinds.values()))}")
        if usage.kinds:
            rows = ((kind, f"{share.files:,}", decimal(share.bytes)) for kind, share in usage.kinds.items())
            print_table(("Kind", "Entries", "Size"), rows)
        if self.older_than is not None or self.max_gb is not None:
            verb = "That is what would be left. It would remove" if self.dry_run else "Removed"
            print(f"{verb} {decimal(usage.removed.bytes)}.")
        if usage.in_use.files:
            print(f"Kept {decimal(usage.in_use.bytes)} past the limit: a running command may need it.")
