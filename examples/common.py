"""What the Python services share: their settings, their SQL, and their own count of loads."""

import os
import time
from pathlib import Path

TOP = Path(__file__).with_name("top.sql").read_text()
PRICE = Path(__file__).with_name("price.sql").read_text()
PRODUCT = Path(__file__).with_name("product.sql").read_text()
TTL = int(os.environ.get("TTL", "300"))
PRODUCT_TTL = 3600
SAFEST = os.environ.get("SETTINGS") == "safest"

Row = dict[str, object]
Rows = list[Row]


def count_load() -> None:
    """The service's own count, with which the audit's is compared."""
    with open(os.environ.get("LOADS", os.devnull), "a") as loads:
        print(time.time_ns() // 1000, file=loads)
