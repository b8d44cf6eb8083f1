"""The layout search on one core, beside llm-analysis in the same run."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from llm_analysis import analysis, config

from llmplan.catalogs import load_catalog
from llmplan.engine import Scenario
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.search.space import Space

CATALOG = load_catalog([])


def best_s(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def gpt3(gpus: int) -> Job:
    return resolve(Scenario(model="gpt-3-175b", gpu="a100-80gb", gpus=gpus, global_batch=2048), CATALOG)


def evaluate_all(job: Job, layouts: list[Layout]) -> None:
    searcher = Searcher(job)
    steps = searcher.steps(job)
    for layout in layouts:
        steps.step_s(layout)
        searcher.memory.share_of_capacity(layout)


def evaluate_with_peer(layouts: list[Layout]) -> None:
    model = config.get_model_config_by_name("megatron-lm-175b")
    gpu = config.get_gpu_config_by_name("a100-sxm-80gb")
    for layout in layouts:
        split = config.ParallelismConfig(tp_size=layout.tp, pp_size=layout.pp, dp_size=layout.dp)
        with suppress(AssertionError):  # how it says that a layout doesn't fit
            analysis.LLMAnalysis(model, gpu, parallelism_config=split).training(
                batch_size_per_gpu=layout.micro_batch,
                global_batch_size=2048,
                seq_len=2048,
                total_num_tokens=300e9,
                ds_zero=analysis.DSZeRO(layout.zero),
            )


def main() -> None:
    logging.disable()
    job = gpt3(1024)
    layouts = list(Space(job).layouts())
    # The peer gives up early on a layout that doesn't fit, so it is timed on those that it finishes.
    fitting = [each for each in layouts if each.tp * each.pp >= 128 and each.micro_batch == 1 and 96 % each.pp == 0]
    peer = len(fitting) / best_s(lambda: evaluate_with_peer(fitting))
    print(f"llm-analysis, each layout in full       {peer:9,.0f} layouts/s")
    full = len(layouts) / best_s(lambda: evaluate_all(job, layouts))
    print(f"llmplan, each layout in full            {full:9,.0f} layouts/s  {full / peer:5.1f}×")
    for gpus in (1024, 4096):
        job = gpt3(gpus)
        seconds, count = best_s(lambda job=job: Searcher(job).choose(job)), len(list(Space(job).layouts()))
        rate = count / seconds
        print(f"llmplan, exact search on {gpus:,} GPUs     {rate:9,.0f} layouts/s  {rate / peer:5.1f}×", end="")
        print(f"  ({count:,} layouts in {1000 * seconds:.0f} ms)")


if __name__ == "__main__":
    main()
