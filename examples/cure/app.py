"""The shop behind herd_cache.py."""

import os

from herd_cache import HerdCache

from common import TTL
from threaded import load_top, shop

cache = HerdCache(os.environ["REDIS_URL"], prefix="shop", fresh_for=TTL)
application = shop(lambda: cache.get("top", load_top), lambda: cache.invalidate("top"))
