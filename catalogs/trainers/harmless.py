"""Options that change neither time nor memory, and those that may but are not modelled."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

# Words that show, in any trainer, that an option is about one of these subjects.
_WORDS_BY_SUBJECT = {
    "learning": """lrs? learning_rate warm_?up decay scheduler betas?\\d? eps(ilon)?\\d? clip\\w* momentum max_grad_norm
        alpha smoothing neftune temperature top_[kp] min_p penalty coeff? gamma lam loss_scale rope rotary theta shuffle
        seeds? rslora loraplus dropout""",
    "logs": """log(?!_?prob) logs logging logger wandb swanlab mlflow comet trackio tensorboard report_to tqdm plot
        verbose project run_name experiment exp_name otel print metrics? greater_is_better breakdown gc description""",
    "files": """out(put)?_(dir|path) saves? saving resume hub push overwrite cache_dir revision trust_remote_code
        dump_folder export local_dir hdfs_dir merge ckpt load_best prepared_path tokenized_path safetensors""",
    "text": """template system jinja eos bos eot special_tokens tokenizer roles? train_on mask_history thinking
        (completion|assistant)_only_loss remove_unused_columns""",
    "the host": """num_workers num_proc dataloader preprocessing timeout port host addr (local|node|machine)_rank rdzv
        debug do_train token password secret api_key find_unused_parameters""",
}
_HARMLESS = re.compile(rf"(^|[_.])({'|'.join(' '.join(_WORDS_BY_SUBJECT.values()).split())})($|[_.])")
# These words win over the others, as in `log_prob_max_token_len`.
_MATTERS = re.compile(
    r"offload|parallel|quant|[48]_?bit|fp[48]|recompute|checkpointing|fus(ed|ion)|overlap|compile|kernel|galore|apollo"
    r"|badam|batch|(max|per|num)_tokens?|token_(len|num|dispatcher|drop|indices)|dtype|freeze|len(gth)?$|packing|_save$"
    r"|max_(steps|samples)|multi_turn|logits"
)


class KnownOptions(NamedTuple):
    """A trainer's known_options.toml. With its table's rows, it accounts for every option that the trainer has."""

    read: re.Pattern[str]  # by code, and not by a row
    harmless: re.Pattern[str]
    listed: dict[str, object]  # each is named as left out when it is not at this default


def _pattern_of(names: str) -> re.Pattern[str]:
    """A star stands for any text."""
    return re.compile("|".join(map(re.escape, names.split())).replace(r"\*", ".*"))


@cache
def known_options(folder: str) -> KnownOptions:
    text = files("llmplan.catalogs.trainers").joinpath(folder, "known_options.toml").read_text("utf-8")
    document = tomllib.loads(text)
    listed = dict.fromkeys(document["listed"].split()) | document.get("listed_unless", {})
    return KnownOptions(_pattern_of(document["read"]), _pattern_of(document["harmless"]), listed)


def general_name(name: str) -> str:
    """`datasets.0.path` is `datasets.path`."""
    return re.sub(r"\.[0-9]+(?=\.|$)", "", name)


def is_harmless(name: str, folders: tuple[str, ...]) -> bool:
    if _HARMLESS.search(name) and not _MATTERS.search(name):
        return True
    return any(known_options(folder).harmless.fullmatch(general_name(name)) for folder in folders)


def is_read_by_code(name: str, folders: tuple[str, ...]) -> bool:
    return any(known_options(folder).read.fullmatch(general_name(name)) for folder in folders)


def default_of(name: str, folders: tuple[str, ...]) -> object:
    """Of a listed option. None if that is off, or not known."""
    listings = (known_options(folder).listed for folder in folders)
    return next((listed[name] for listed in listings if name in listed), None)
