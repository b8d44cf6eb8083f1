"""NeMo-RL's reports of a step."""

from llmplan.catalogs.readers.logs.formats import Format, fields_in
from llmplan.catalogs.readers.logs.quantities import Values


def _nemo_rl(values: Values, memo: Values) -> None:
    values["score_s"] = sum(values.get(part, 0) for part in ("logprobs_s", "reward_s"))


FORMATS = (
    Format("NeMo-RL", ("======= Step ",), fields_in(
        r"(?s)= Step <step>/<total_steps> =.*?Total step time: <step_s>s",
        r"• generation: <generate_s>s", r"policy_training: <update_s>s",
        r"policy_and_reference_logprobs: <logprobs_s>s", r"reward_calculation: <reward_s>s",
        r"(?:prepare_for_generation(?:/total)?|weight_sync): <sync_s>s",
        r"Mean Generation Length: <response_tokens>"), _nemo_rl, is_block=True, counted="real", framework="nemo-rl"),
)  # fmt: skip
