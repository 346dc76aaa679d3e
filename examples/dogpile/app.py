"""dogpile.cache on Redis."""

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
