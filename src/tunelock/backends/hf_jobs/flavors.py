"""The Hub's flavors (kinds of machine), and what they cost."""

import math
import re
from dataclasses import replace

from tunelock.backends.base import Hardware
from tunelock.backends.hf_jobs.jobs import offered_flavors
from tunelock.backends.hf_jobs.options import FallbackFlavor, HfJobsOptions
from tunelock.backends.hf_jobs.status import BILLED_START_SECONDS, UNIT_SECONDS
from tunelock.backends.pricing import OF_THE_TARGET, Price
from tunelock.errors import TunelockError

PRICED = "August 2026"
"""When the table's prices held."""

# The Hub gives each GPU's nominal size. These are the GiB that a program can use.
_GIB = {
    "T4": 16.0,
    "L4": 22.4,
    "A10G": 22.4,
    "L40S": 44.7,
    "A100": 80.0,
    "RTX PRO 6000": 96.0,
    "H200": 141.0,
}

# GPUs, their model, RAM, GB of disk, dollars an hour.
_FLAVORS: dict[str, tuple[int, str | None, int, int, float]] = {
    "cpu-basic": (0, None, 16, 50, 0.01),
    "cpu-upgrade": (0, None, 32, 50, 0.03),
    "cpu-xl": (0, None, 124, 1000, 1.00),
    "cpu-performance": (0, None, 256, 1024, 1.90),
    "t4-small": (1, "T4", 15, 50, 0.40),
    "t4-medium": (1, "T4", 30, 100, 0.60),
    "l4x1": (1, "L4", 30, 400, 0.80),
    "l4x4": (4, "L4", 186, 3200, 3.80),
    "a10g-small": (1, "A10G", 15, 110, 1.00),
    "a10g-large": (1, "A10G", 46, 200, 1.50),
    "a10g-largex2": (2, "A10G", 92, 1000, 3.00),
    "a10g-largex4": (4, "A10G", 184, 2000, 5.00),
    "l40sx1": (1, "L40S", 62, 380, 1.80),
    "l40sx4": (4, "L40S", 382, 3200, 8.30),
    "l40sx8": (8, "L40S", 1534, 6500, 23.50),
    "a100-large": (1, "A100", 142, 1000, 2.50),
    "a100x4": (4, "A100", 568, 4000, 10.00),
    "a100x8": (8, "A100", 1136, 8000, 20.00),
    "rtx-pro-6000": (1, "RTX PRO 6000", 256, 475, 2.75),
    "rtx-pro-6000x2": (2, "RTX PRO 6000", 512, 950, 5.50),
    "rtx-pro-6000x4": (4, "RTX PRO 6000", 1024, 1900, 11.00),
    "rtx-pro-6000x8": (8, "RTX PRO 6000", 2048, 3800, 22.00),
    "h200": (1, "H200", 256, 3000, 5.00),
    "h200x2": (2, "H200", 512, 6000, 10.00),
    "h200x4": (4, "H200", 1024, 12000, 20.00),
    "h200x8": (8, "H200", 2048, 24000, 40.00),
}

FLAVORS = {
    name: Hardware(name, gpus, gpu, _GIB.get(gpu or ""), ram, disk, price)
    for name, (gpus, gpu, ram, disk, price) in _FLAVORS.items()
}

_PER_HOUR = {"second": 3600, "minute": 60, "hour": 1}
_DUPLICATE_SECONDS = 120
"""Racing commands may start duplicate jobs, which are billed until they exit."""


def gpus_of(flavor: str) -> int:
    several = re.search(r"x(\d+)$", flavor)
    return 0 if flavor.startswith("cpu") else int(several[1]) if several else 1


def with_more_ram(options: HfJobsOptions) -> list[FallbackFlavor]:
    """Return the fallbacks that are known to have more RAM than the flavor."""

    def ram(flavor: str) -> float:
        return _FLAVORS[flavor][2] if flavor in _FLAVORS else math.nan

    return [other for other in options.fallbacks if ram(other.flavor) > ram(options.flavor)]


def price_of(options: HfJobsOptions) -> Price:
    """Return the flavor's price: the target's own, or else the Hub's, or else the table's."""
    price = Price(
        options.flavor,
        options.price,
        OF_THE_TARGET,
        longest_seconds=options.timeout,
        extra_seconds=BILLED_START_SECONDS + _DUPLICATE_SECONDS,
        startup_seconds=180,
        unit_seconds=UNIT_SECONDS,
    )
    if options.price:
        return price
    why = "the Hub's hardware list has none"
    try:
        offer = offered_flavors().get(options.flavor)
        if offer and offer.unit_cost_usd and offer.unit_label in _PER_HOUR:
            hourly = round(offer.unit_cost_usd * _PER_HOUR[offer.unit_label], 6)
            return replace(price, hourly=hourly, origin="the Hub's hardware list")
    except TunelockError as error:
        why = f"the Hub's list could not be read ({error.message.rstrip('.')})"
    if known := FLAVORS.get(options.flavor):
        return replace(price, hourly=known.dollars_per_hour, origin=f"tunelock's table ({PRICED})")
    return replace(price, origin=f"{why}, and tunelock's table lacks it")
