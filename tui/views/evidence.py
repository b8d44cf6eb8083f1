"""The published runs and campaigns that are most like a job."""

from functools import cache

from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.catalogs.data.campaigns import shipped_campaigns
from llmplan.catalogs.data.runs import SHIPPED_TABLES, shipped_runs
from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.money.campaigns import Campaign, nearest_campaigns
from llmplan.engine.progress import heartbeat
from llmplan.engine.questions.runs import Run, nearest_runs
from llmplan.engine.units import HOUR_S
from llmplan.tui.views.blocks import Block, Explain, Heading, Row, Table, columns


@cache
def _job_of(run: Run) -> Job:
    heartbeat()
    return resolve(run.scenario, builtin_catalog())


def _published(job: Job) -> list[tuple[Run, Job]]:
    """Resolving a run takes a while, so runs on other kinds of GPU are left out where there are enough without."""
    name, gpus = job.objective.kind.name, builtin_catalog().gpus
    tables = ("runs.csv", "everyday.csv") if job.objective.kind.is_plain else SHIPPED_TABLES.keys() - {"runs.csv"}
    runs = (run for table in sorted(tables) for run in shipped_runs(table))
    timed = [run for run in runs if run.is_timed and run.scenario.objective == name]
    alike = [run for run in timed if gpus[run.scenario.gpu or ""].architecture == job.cluster.gpu.architecture]
    return [(run, _job_of(run)) for run in (alike if len({run.source for run in alike}) >= 3 else timed)]


def _run_row(run: Run, job: Job) -> Row:
    speed = run.tokens_per_s_per_gpu or job.data.tokens_per_step / job.cluster.gpus / (run.step_s or 1)
    setting = f"{job.recipe.precision}, {job.data.seq_len:,}"
    cells = [f"{run.source} {run.year}", fmt.compact(job.params), job.cluster.label, setting, fmt.figure(speed)]
    return Row(cells, Explain(run.label, [run.source_ref]))


def _campaign_row(campaign: Campaign, job: Job) -> Row:
    cells = [
        f"{campaign.name}, whole",
        fmt.compact(campaign.active_params),
        job.catalog.gpus[campaign.gpu].label,
        f"{fmt.compact(campaign.tokens)} tokens",
        fmt.figure(campaign.tokens / campaign.gpu_hours / HOUR_S),
    ]
    hours = f"{campaign.gpu_hours:,.0f} GPU-hours, with restarts and later stages."
    return Row(cells, Explain(campaign.name, [hours, campaign.source_ref]))


def evidence_view(job: Job) -> list[Block]:
    rows = [_run_row(run, other) for run, other in nearest_runs(job, _published(job))]
    if job.objective.kind.is_plain:
        rows += [_campaign_row(campaign, job) for campaign in nearest_campaigns(job, shipped_campaigns())]
    table = Table(columns("<Source", "Size", "<GPUs", "<Setting?", "tok/s/GPU"), rows)
    return [Heading("The nearest published runs and campaigns"), table] if rows else []
