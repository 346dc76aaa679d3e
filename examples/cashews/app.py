"""cashews on Redis.

What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
and `retry-storm`):

- Every herd, by default: Callers share one query only within a process.
- `redis-restart`, by default: Each process runs the query during the outage, and again after it, because the
  first result could not be stored.
- `origin-down`, by default: The plain decorator keeps nothing after the expiry.
- `short-lease`: `locked` does not renew its lock, so a second instance starts the query.
- `write-race`, `holder-pauses`, with `delete`: The overtaken result is stored after the deletion.
- `write-in-outage`: It suppresses Redis's errors, so the write is acknowledged though its invalidation was
  lost.

Tags alone lose `write-race`, because `delete_tags` deletes only the keys that are already stored. Its
documentation describes key templates, and a version as a prefix for changes of code.
"""

import os
import secrets

from cashews import cache

from asynchronous import load_top, shop
from common import SAFEST, TTL, Rows

KEY = "top:{version}"


async def load_version(version: str) -> Rows:
    """The argument is only for the key."""
    return await load_top()


async def current_top() -> Rows:
    rows: Rows = await top(await cache.get("top-version", default="none"))
    return rows


async def invalidate() -> None:
    await cache.set("top-version", secrets.token_hex(8))
    # A reader who cannot get the version falls back on `none`, so the old entries must go too.
    await cache.delete_tags("top")


if SAFEST:
    # Every request reads the version, and while Redis hangs they would queue for the default 10 connections.
    cache.setup(os.environ["REDIS_URL"], socket_timeout=0.15, max_connections=200)
    # `lock=True` would hold its lock for the entry's whole life if the holder died. `locked` has a lease of its own,
    # and the short entry inside it is how a waiter finds the holder's value.
    top = cache(ttl=2, key=KEY, tags=["top"])(load_version)
    top = cache.locked(ttl=1.5, key=KEY, check_interval=0.05)(top)
    top = cache.early(ttl="10m", early_ttl=TTL, key=KEY, tags=["top"])(top)
    app = shop(current_top, invalidate)
else:
    cache.setup(os.environ["REDIS_URL"])
    app = shop(cache(ttl=TTL, key="top")(load_top), lambda: cache.delete("top"))
