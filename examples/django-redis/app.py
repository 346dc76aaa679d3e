"""django-redis without the rest of Django: `get_or_set` inside `cache.lock`.

What it loses in the audit, and why:

- `holder-dies`, by default: The lock has no lease unless it is given a `timeout`. A dead holder's lock stays,
  and every later miss waits for it.
- `short-lease`: The lock is not renewed, so a second reader takes it, and a holder who outlasts it gets an
  error on releasing it.
- `redis-restart`, `redis-hang`: Redis's errors reach your view. With no timeout, users wait for a silent
  Redis.
- `origin-down`: Redis deletes the entry when it expires, so there is no old value to serve.
- `write-race`, with `delete`: The write does not take the lock, so the overtaken result is stored after the
  deletion.

Its documentation shows the lock alone, so putting it around a query is our doing. The version is Django's
argument, which is documented for changes of code.
"""

import os
import secrets

from django.conf import settings
from django.core.cache import cache

from common import SAFEST, TTL, Rows
from threaded import load_top, shop

# No IGNORE_EXCEPTIONS: it does not cover taking the lock, and it would hide an invalidation that failed.
backend = {
    "BACKEND": "django_redis.cache.RedisCache",
    "LOCATION": os.environ["REDIS_URL"],
    "OPTIONS": {"SOCKET_CONNECT_TIMEOUT": 0.5, "SOCKET_TIMEOUT": 0.5} if SAFEST else {},
}
settings.configure(CACHES={"default": backend})
LEASE = {"timeout": 1.5, "sleep": 0.05} if SAFEST else {}


def new_version() -> int:
    """Random, because a counter that Redis had lost would repeat its numbers."""
    return secrets.randbits(63)


def top() -> Rows:
    version = cache.get_or_set("top-version", new_version, None) if SAFEST else None
    rows: Rows | None = cache.get("top", version=version)
    if rows is not None:
        return rows
    with cache.lock("top-lock", version=version, **LEASE):
        # It reads again, so a waiter finds the holder's value.
        filled: Rows = cache.get_or_set("top", load_top, TTL, version=version)
        return filled


def invalidate() -> None:
    if SAFEST:
        cache.set("top-version", new_version(), None)
    else:
        cache.delete("top")


application = shop(top, invalidate)
