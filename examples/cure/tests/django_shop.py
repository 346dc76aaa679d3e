"""A loader that needs the request's language, and the tenant that was set on its thread's connection."""

import os
from urllib.parse import urlsplit

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.translation import get_language
from herd_cache import HerdCache

cache = HerdCache(os.environ["REDIS_URL"], prefix="shop", fresh_for=60)
database = urlsplit(os.environ["DATABASE_URL"])
address = {"HOST": database.hostname, "PORT": database.port, "USER": database.username, "NAME": "postgres"}
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["django.middleware.locale.LocaleMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **address}},
)


def top(request: HttpRequest) -> HttpResponse:
    def load_top() -> str:
        with open(os.environ["LOADS"], "a") as loads:
            print(os.getpid(), file=loads)
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT current_setting('search_path'), pg_sleep(%s)", [float(request.GET["takes"])]
            )
            return f"{cursor.fetchone()[0]} {get_language()}"

    with connection.cursor() as cursor:
        cursor.execute("SET search_path = %s", [request.GET["tenant"]])
    return HttpResponse(cache.get(f"top:{request.GET['tenant']}:{get_language()}", load_top))


urlpatterns = [path("top", top)]
application = get_wsgi_application()
