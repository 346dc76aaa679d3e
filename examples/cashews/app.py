"""cashews on Redis."""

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
