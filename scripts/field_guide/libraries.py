"""The services under examples/, and what each needs."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"


@dataclass(frozen=True)
class Library:
    name: str
    title: str
    language: str
    package: str
    """The Python package, crate or Debian package whose version is the library's."""
    debian: tuple[str, ...] = ()
    settings: tuple[str, ...] = ("first", "safest")
    source: str = "app.py"
    """The file whose opening comment says what the library loses, and why."""


RUBY = ("ruby-activesupport", "ruby-redis", "ruby-pg", "puma")
PHP = ("php-symfony-cache", "php-fpm", "php-redis", "php-pgsql", "nginx-light")
GO = ("golang-golang-x-sync-dev", "golang-github-lib-pq-dev", "golang-github-gomodule-redigo-dev", "golang-go")
JAVA = ("libcaffeine-java", "libpostgresql-jdbc-java")

LIBRARIES = {
    library.name: library
    for library in [
        Library("django", "Django", "Python", "Django", source="shop/views.py"),
        Library("django-redis", "django-redis", "Python", "django-redis"),
        Library("flask-caching", "Flask-Caching", "Python", "Flask-Caching"),
        Library("dogpile", "dogpile.cache", "Python", "dogpile.cache"),
        Library("cashews", "cashews", "Python", "cashews"),
        Library("aiocache", "aiocache", "Python", "aiocache"),
        Library("rails", "Rails", "Ruby", RUBY[0], RUBY, source="config.ru"),
        Library("symfony", "Symfony Cache", "PHP", PHP[0], PHP, source="index.php"),
        Library("singleflight", "singleflight", "Go", GO[0], GO, source="main.go"),
        Library("cachetools", "cachetools", "Python", "cachetools"),
        Library("lru-cache", "lru-cache", "JavaScript", "node-lru-cache", source="server.js"),
        Library("caffeine", "Caffeine", "Java", JAVA[0], JAVA, source="Shop.java"),
        Library("moka", "moka", "Rust", "moka", settings=("first",), source="main.rs"),
        Library("nginx", "nginx", "Proxy", "nginx-light", ("nginx-light",), source="start.sh"),
        Library("shield", "stampede-cache", "Rust", "stampede-cache", source="main.rs"),
        Library("cure", "herd_cache.py on redis-py", "Python", "redis", settings=("first",), source="herd_cache.py"),
    ]
}
