"""cachetools, in the process's memory."""

from threading import Condition

from cachetools import TTLCache, cached

from common import SAFEST, TTL
from threaded import load_top, shop

# `lock` would guard only the cache itself. `condition` does that, and makes callers wait for a running call.
top = cached(TTLCache(maxsize=1024, ttl=TTL), condition=Condition() if SAFEST else None)(load_top)

application = shop(top, top.cache_clear)
