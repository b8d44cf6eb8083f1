"""Predictions set against measured runs, by source and by kind of run."""

from collections.abc import Mapping, Sequence
from typing import Any

from llmplan.catalogs.data.runs import SHIPPED_TABLES
from llmplan.engine.questions.validation import Trial, by_kind, by_source, figures
from llmplan.tui.views.blocks import Block, Heading, Row, Table, aside, columns


def _share(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}.1%}"


def _sources_table(trials: Sequence[Trial], held_out: Mapping[str, float]) -> Table:
    rows = []
    for source, group in by_source(trials).items():
        own = figures(group)
        cells = [source, str(len(group)), _share(own["speed_median"]), _share(own["speed_bias"], "+")]
        cells += [_share(own["range_covers"]), _share(own["memory_median"])]
        rows.append(Row([*cells, _share(held_out.get(source))] if held_out else cells))
    unseen = ["Held out"] if held_out else []
    return Table(columns("<Source", "Runs", "Speed", "Bias", "In range", "Memory", *unseen), rows)


def _kinds_table(trials: Sequence[Trial], errors: Mapping[str, Any], figure: str) -> Table:
    rows = []
    for kind, group in (by_kind(trials) | {"all": list(trials)}).items():
        measured = [t for t in group if (t.speed_error if figure == "speed_median" else t.memory_error) is not None]
        others = [errors[table].get(kind, {}).get(figure) for table in ("held_out", "priors")]
        if measured:
            shares = map(_share, [figures(group)[figure], *others])
            rows.append(Row([kind.replace("_", "-"), str(len(measured)), *shares]))
    return Table(columns("<Kind of run", "Runs", "Fitted", "Held out", "Priors"), rows)


def _totals_table(trials: Sequence[Trial], held_out: Mapping[str, float]) -> Table:
    rows = [
        Row([name, _share(value), _share(held_out.get(name))] if held_out else [name, _share(value)])
        for name, value in figures(trials).items()
        if value is not None
    ]
    return Table(columns("<Figure", "These runs", *(["Held out"] if held_out else [])), rows)


def validation_view(trials: Sequence[Trial], errors: Mapping[str, Any]) -> list[Block]:
    """`errors` are the fit's, and empty for runs that it has not seen."""
    blocks: list[Block] = [
        Heading("Median error by source"),
        _sources_table(trials, errors.get("speed_by_source", {})),
        Heading("All runs"),
        _totals_table(trials, errors["held_out"]["all"] if errors else {}),
    ]
    if errors:
        blocks += [
            Heading("Median error in speed, by kind of run"),
            _kinds_table(trials, errors, "speed_median"),
            Heading("Median error in memory, by kind of run"),
            _kinds_table(trials, errors, "memory_median"),
            aside("Held out is with the run's lab left out of the fit: expect that on your runs. Priors is before it."),
        ]
    if unscored := sum(bool(trial.run.weak) for trial in trials):
        blocks.append(aside(f"The speed of {unscored:,} of these runs is not scored; their `weak` column says why."))
    return blocks


def tables_view(tables: Mapping[str, Sequence[Trial]], errors: Mapping[str, Any]) -> list[Block]:
    """Of the shipped tables."""
    if not errors:
        return []
    names = ("speed_median", "speed_p90", "speed_of_typical_lab", "range_covers", "memory_median", "oom_but_told_fits")
    rows = []
    for name, trials in tables.items():
        counts = [str(len(trials)), str(len({trial.run.lab for trial in trials}))]
        fitted, held_out = figures(trials), errors["by_table"][name]
        rows.append(Row([SHIPPED_TABLES[name], *counts, *(_share(held_out.get(each)) for each in names)]))
        rows.append(Row(["as fitted", "", "", *(_share(fitted[each]) for each in names)]))
    header = columns("<Held out", "Runs", "Labs", "Speed", "p90", "Typical lab", "In range", "Memory", "OOM, told fits")
    return [Heading("Every table of runs"), Table(header, rows)]


def objectives_view(trials: Sequence[Trial], errors: Mapping[str, Any]) -> list[Block]:
    """The errors are held out where the fit has seen these runs."""
    rows = []
    for kind, group in by_kind(trials).items():
        timed = [trial for trial in group if trial.run.is_timed]
        shown = errors["by_objective"][kind] if errors else figures(group)
        counts = (len(group), len(timed), len({trial.run.lab for trial in timed}))
        shares = (_share(shown.get(name)) for name in ("speed_median", "speed_p90", "range_covers"))
        rows.append(Row([kind, *map(str, counts), *shares]))
    header = columns("<Objective", "Runs", "Scored", "Labs", "Median error", "90th percentile", "In range")
    title = "Post-training, by objective" + (", held out" if errors else "")
    return [Heading(title), Table(header, rows)] if rows else []
