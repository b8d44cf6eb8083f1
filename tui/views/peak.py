"""The peak-FLOPS calculator."""

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.cost import power_of
from llmplan.engine.rules import ShaderPeak, shader_peak
from llmplan.tui.views.blocks import Block, GoTo, Heading, Row, Table, aside, columns, facts, say


def _is_calculated(job: Job) -> bool:
    return job.scenario.has("cores", "clock_mhz", "ops_per_cycle") and not job.scenario.has("tflops")


def peak_record(job: Job) -> dict[str, object]:
    shader = shader_peak(job)
    tflops = _tflops(job, shader)
    power = power_of(job, 0) if _is_the_catalogs(job) else None
    return {
        "tflops": tflops,
        "cluster_tflops": tflops * job.cluster.gpus,
        "achieved_tflops": tflops * job.cluster.gpus * job.scenario.mfu,
        "shader_tflops": shader and shader.tflops,
        "vendor_fp32_tflops": shader and shader.vendor_tflops,
        "matches_vendor": shader and shader.agrees,
        "provision_kw": power and power.provision_kw,
    }


def _is_the_catalogs(job: Job) -> bool:
    """Whether the catalog's other figures for the GPU describe the chip in question."""
    return job.scenario.has("gpu") or not (job.scenario.has("cores") and job.scenario.has("clock_mhz"))


def _tflops(job: Job, shader: ShaderPeak | None) -> float:
    return shader.tflops if shader and _is_calculated(job) else job.cluster.rule_tflops


def _shader_view(job: Job, shader: ShaderPeak | None) -> list[Block]:
    if shader is None:
        return [
            say(
                f"The catalog lacks the {job.cluster.gpu.label}'s cores or clock: set cores and clock_mhz.",
                "",
                GoTo("cores"),
            )
        ]
    product = f"{shader.cores:,} cores × {shader.clock_mhz:,.0f} MHz × {shader.ops_per_cycle:g} operations"
    blocks: list[Block] = [say(f"{product} = {fmt.decimal(shader.tflops)} TFLOPS", "accent", GoTo("cores"))]
    vendor = f"the vendor's FP32 figure for the {job.cluster.gpu.label}, {shader.vendor_tflops or 0:g} TFLOPS"
    if shader.agrees is None:
        return [*blocks, aside("There is no vendor's figure to check it against; set gpu to name the card.")]
    if shader.agrees:
        return [*blocks, say(f"That matches {vendor}.")]
    return [*blocks, say(f"That misses {vendor}: these inputs describe different hardware.", "warn")]


def _rates_view(job: Job) -> list[Block]:
    gpu = job.cluster.gpu
    rates = {"FP32": gpu.fp32_tflops, "TF32": gpu.tf32_tflops, "FP16": gpu.fp16_tflops, "BF16": gpu.bf16_tflops,
             "FP8": gpu.fp8_tflops, "FP4": gpu.fp4_tflops}  # fmt: skip
    cells = ["–" if rate is None else fmt.decimal(rate) for rate in rates.values()]
    return [
        Heading(f"{gpu.label}: dense TFLOPS by precision"),
        Table(columns(*rates), [Row(cells)]),
        aside("Tensor-core rates don't come from the core count. Headlines often quote sparse, FP8 or FP4 rates, "
              "so compare cards at one precision, dense."),
    ]  # fmt: skip


def peak_view(job: Job) -> list[Block]:
    shader, cluster, mfu = shader_peak(job), job.cluster, job.scenario.mfu
    tflops = _tflops(job, shader)
    totals = [
        ("Peak", f"{cluster.gpus:,} × {fmt.decimal(tflops)} = {fmt.decimal(tflops * cluster.gpus)} TFLOPS"),
        ("Achieved", f"{fmt.decimal(tflops * cluster.gpus * mfu)} TFLOPS at {fmt.percent(mfu)} MFU"),
    ]
    if _is_the_catalogs(job) and (power := power_of(job, 0)):
        gpu_kw = cluster.gpus * (cluster.gpu.tdp_w or 0) / 1000
        totals.append(
            (
                "Power",
                f"{fmt.figure(gpu_kw)} kW for the GPUs; "
                f"provision {fmt.figure(power.provision_kw)} kW with their servers",
            )
        )
    if tflops == cluster.gpu.rule_tflops > 1.5 * cluster.gpu.training_tflops:
        reason = f"That peak needs FP16 accumulation. In FP32 it is {cluster.gpu.training_tflops:g} TFLOPS"
        totals.append(("In training", f"{reason}, which the prediction uses"))
    return [
        Heading("Shader peak"),
        *_shader_view(job, shader),
        *(_rates_view(job) if _is_the_catalogs(job) else []),
        Heading("The cluster, at " + ("the shader peak" if shader and _is_calculated(job) else "the 16-bit peak")),
        facts(*totals),
    ]
