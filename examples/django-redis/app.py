"""django-redis without the rest of Django: `get_or_set` inside `cache.lock`."""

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
