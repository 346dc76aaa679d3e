"""dogpile.cache on Redis.

What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
and `retry-storm`):

- Every herd, by default: Its default lock is a mutex in the process, so each instance runs the query once.
- `origin-down`, by default: The user who takes the lock refreshes the value, and gets the query's error.
- `short-lease`: Its lock in Redis is never renewed, so a second reader takes it, and the first gets an error
  on releasing it.
- `redis-restart`, `redis-hang`: Redis's errors reach the caller. With no timeout, users wait for a silent
  Redis.
- `write-race`, `holder-pauses`: The overtaken result is stored after the deletion.

The `safest` row can also lose `expiry` and `origin-down`, by chance. A reader who has an old value does not
look again after taking the lock, so may repeat a refresh that has just ended.
"""

import os
from collections.abc import Callable
from threading import Thread

from dogpile.cache import CacheRegion, make_region
from dogpile.cache.api import CacheMutex

from common import SAFEST, TTL, Rows
from threaded import load_top, shop


def refresh_in_background(cache: CacheRegion, key: str, load: Callable[[], Rows], mutex: CacheMutex) -> None:
    def refresh() -> None:
        try:
            cache.set(key, load())
        finally:
            mutex.release()

    Thread(target=refresh).start()


arguments: dict[str, object] = {"url": os.environ["REDIS_URL"]}
if SAFEST:
    arguments |= {
        "distributed_lock": True,
        "thread_local_lock": False,
        "lock_timeout": 1.5,
        "lock_sleep": 0.05,
        "socket_timeout": 0.5,
    }

region = make_region(async_creation_runner=refresh_in_background if SAFEST else None)
region.configure("dogpile.cache.redis", expiration_time=TTL, arguments=arguments)

application = shop(lambda: region.get_or_create("top", load_top), lambda: region.delete("top"))
