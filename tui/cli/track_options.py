"""The options of `track`."""

from llmplan.tui.cli.options import switch, value

TRACK_EXAMPLES = (
    "track 70b.toml --log slurm-1234.out",
    "track 70b.toml --log logs/ --follow",
    "track 70b.toml --step-time 8.1s --save",
    "track 70b.toml --log slurm-1234.out --remember",
)
TRACK_OPTIONS = (
    value("--log", "LOG", "logs or folders of them, in any order, or - for standard input", action="append", nargs="+"),
    value("--step-time", "TIME", "a measured step time, in place of a log"),
    value("--speed", "N", "measured tokens/s per GPU, in place of a log"),
    switch("--follow", "keep reading as the logs grow, until the last step or Ctrl+C"),
    switch("--save", "write the measurement into FILE as speed_factor"),
    switch("--remember", "add the run to your own, which correct later plans for like hardware and software"),
)
