"""Style names as Rich styles. Only the 16 ANSI colours are used, and never colour alone."""

STYLES = {
    "": "none",
    "dim": "dim",
    "bold": "bold",
    "good": "bold green",
    "warn": "bold yellow",
    "bad": "bold red",
    "accent": "bold cyan",
    "cursor": "reverse",
    "blue": "blue",
    "cyan": "cyan",
    "green": "green",
    "yellow": "yellow",
    "magenta": "magenta",
    "red": "red",
}

# One character for one, so that columns stay aligned.
_ASCII = str.maketrans("─│┌┐└┘├┤┬┴┼█▓▒░▶▸▾•·×÷–−…↑↓‹›≈", "-|+++++++++#%=:>>v*.x/--~^v<>~")


def as_ascii(text: str) -> str:
    return text.translate(_ASCII).encode("ascii", "replace").decode()


def can_show_unicode(encoding: str | None) -> bool:
    return (encoding or "").lower().replace("-", "").startswith("utf")
