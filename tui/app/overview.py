"""The first screen of a fine-tune, which is its verdict and its fixes, and of RL, which is its phases."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from llmplan.engine.money.recipes import chooses_recipe
from llmplan.engine.planning import Plan
from llmplan.engine.questions.remedies import methods_side_by_side
from llmplan.tui.views import memory
from llmplan.tui.views.blocks import Block, Do, Heading, bullets, notes, say
from llmplan.tui.views.headline import trial_offer
from llmplan.tui.views.timeline import timeline_view

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported


def _next_steps(planned: Plan, imported: "Imported | None") -> Iterator[tuple[str, str]]:
    job = planned.job
    if job.scenario.example_count and not (job.scenario.examples and job.scenario.has("tokens_per_example")):
        yield "Measure your data file, for its count and its lengths", "measure_data"
    if imported:
        yield f"The lines to change in {imported.path.name}, and what was assumed", "show_config"
    if offer := trial_offer(planned):
        yield offer, "write_trials"
    if planned.fitting and job.objective.trains:
        yield "Write the job: a folder that trains", "write_job"
    if chooses_recipe(job):
        yield "Find the cheapest method, trainer and GPU (F8)", "open_tab Solve"
    yield "Show the per-GPU and Chinchilla tables", "tables"


def _unread(imported: "Imported | None") -> list[Block]:
    if imported is None or not imported.ignored:
        return []
    return [Heading("Not understood, and left out of the answer"), *bullets(imported.ignored)]


def overview_pages(planned: Plan, imported: "Imported | None") -> Iterator[list[Block]]:
    """First what needs no search."""
    job, prediction = planned.job, planned.prediction
    if prediction is None:
        yield [say(str(planned.no_layout), "warn"), *notes(planned.warnings[1:])]
        return
    fits = prediction.memory.verdict == "fits"
    verdict = [] if fits and job.objective.responses else memory.verdict_view(planned, prediction)
    phases = timeline_view(planned)
    top, below = (phases + verdict, []) if fits and job.objective.responses else (verdict, phases)
    steps: list[Block] = [Heading("Next")]
    steps += [say(text, "accent", Do(command)) for text, command in _next_steps(planned, imported)]
    unsaid = imported.data_notes if imported and not job.scenario.has("examples", "dataset") else ()
    end = [*_unread(imported), *notes([*unsaid, *planned.warnings])]
    yield [*top, *steps, *below, *end]
    if not fits:
        top = [*top, *memory.remedies_view(planned, memory.ranked_remedies(planned, imported))]
        yield [*top, *steps, *below, *end]
    if not job.objective.responses:
        yield [*top, *steps, *memory.methods_view(planned, methods_side_by_side(job)), *below, *end]
