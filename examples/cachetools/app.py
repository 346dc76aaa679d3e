"""cachetools, in the process's memory.

What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
and `retry-storm`):

- Every herd, by default: Every thread that misses runs the query.
- Every herd, with `condition`: Each process has its own cache, and fills it with one query.
- `origin-down`: Nothing is kept after the expiry.
- `write-warm`, `write-race`, `write-after-outage`, `holder-pauses`: `cache_clear` reaches only the process
  that handled the write. Even there, a running call stores its result afterwards.

Its caches are not thread-safe without `lock` or `condition`. `lock` guards only the cache, and the query runs
outside it. `condition` also makes callers wait for a running call with the same key, and the documentation
offers it against stampedes.
"""

from threading import Condition

from cachetools import TTLCache, cached

from common import SAFEST, TTL
from threaded import load_top, shop

# `lock` would guard only the cache itself. `condition` does that, and makes callers wait for a running call.
top = cached(TTLCache(maxsize=1024, ttl=TTL), condition=Condition() if SAFEST else None)(load_top)

application = shop(top, top.cache_clear)
