"""The shop with no cache of its own. Open-source nginx has no purge, so a write invalidates nothing."""

from threaded import load_top, shop

application = shop(load_top, lambda: None)
