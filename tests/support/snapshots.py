from support.plans import ROOT


def locked(name, text, request):
    """The text that `snapshots/` holds under this name. `make snapshots` replaces it with `text` first."""
    path = ROOT / "snapshots" / name
    if request.config.getoption("--snapshot-update"):
        path.write_text(text, "utf-8")
    return path.read_text("utf-8")
