"""A command's own options, as argparse's arguments."""

from typing import Any

Option = tuple[str, dict[str, Any]]


def switch(name: str, text: str) -> Option:
    return name, {"action": "store_true", "help": text}


def value(name: str, metavar: str, text: str, **more: Any) -> Option:
    return name, {"metavar": metavar, "help": text, **more}
