"""The shop behind herd_cache.py."""

import os

from herd_cache import HerdCache

from common import PRODUCT_TTL, TTL
from threaded import load_product, load_top, shop

cache = HerdCache(os.environ["REDIS_URL"], prefix="shop", fresh_for=TTL)
products = HerdCache(os.environ["REDIS_URL"], prefix="shop", fresh_for=PRODUCT_TTL)
application = shop(
    lambda: cache.get("top", load_top),
    lambda: cache.invalidate("top"),
    lambda number: products.get(f"product:{number}", lambda: load_product(number)),
)
