"""The service behind nginx. It has no cache, so each request is a 300 ms query."""

from shop import serve, top_products

application = serve(lambda: top_products(0.3))
