"""What the Python services share: their settings, their SQL, and their own count of loads."""

import os
import time
from pathlib import Path

TOP = Path(__file__).with_name("top.sql").read_text()
PRICE = Path(__file__).with_name("price.sql").read_text()
TTL = int(os.environ.get("TTL", "300"))
SAFEST = os.environ.get("SETTINGS") == "safest"

Rows = list[dict[str, object]]


def count_load() -> None:
    """The service's own count, with which the audit's is compared."""
    with open(os.environ.get("LOADS", os.devnull), "a") as loads:
        print(time.time_ns() // 1000, file=loads)
