"""Reading a text model's sentence-transformers configuration, so that it can run on ONNX Runtime."""

import re
from collections.abc import Callable
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.embeddings.model_files import Files, read_config

# Takes the array namespace (NumPy or PyTorch), and an array of shape (texts, tokens, width).
type Pooling = Callable[[Any, Any], Any]

POOLINGS: dict[str, Pooling] = {
    "cls": lambda xp, states: states[:, 0],
    "max": lambda xp, states: xp.amax(states, 1),
    "mean": lambda xp, states: xp.mean(states, 1),
    "lasttoken": lambda xp, states: states[:, -1],
}
# The tokenizer options that are implemented, or that do not affect a vector.
_KNOWN_OPTIONS = {"max_length", "truncation", "padding", "pad_to_multiple_of", "return_tensors"}


def read_tokenizer_options(files: Files) -> dict[str, Any]:
    configured = read_config(files, "sentence_bert_config.json").get("processing_kwargs") or {}
    options = {**configured.get("text", {}), **configured.get("common", {})}
    if unknown := sorted(options.keys() - _KNOWN_OPTIONS):
        raise ValueError(f"its processing_kwargs set {unknown[0]}, which is not supported")
    return options


def configure_normalizer(tokenizer: Any, config: dict[str, Any]) -> None:
    """In transformers, these options of BERT's tokenizers override those in tokenizer.json."""
    from tokenizers.normalizers import BertNormalizer

    is_generic = config.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend")
    if isinstance(tokenizer.normalizer, BertNormalizer) and not is_generic:
        for key, name in [
            ("do_lower_case", "lowercase"),
            ("strip_accents", "strip_accents"),
            ("tokenize_chinese_chars", "handle_chinese_chars"),
        ]:
            if key in config:
                setattr(tokenizer.normalizer, name, config[key])


def read_default_prompt(files: Files) -> str:
    config = read_config(files, "config_sentence_transformers.json")
    name = config.get("default_prompt_name")
    return config["prompts"][name] if name else ""


def read_pooling_mode(files: Files, prompt: str) -> str:
    """Return the name of the pooling that reduces a text's token vectors to one."""
    modules = read_config(files, "modules.json")
    if not modules:
        log.warning("the model has no modules.json to specify its pooling, so mean pooling is used")
        return "mean"
    layers = [module["type"].rpartition(".")[2] for module in modules]
    if layers not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise ValueError(
            f"its modules are {', '.join(layers)}, not Transformer, Pooling and perhaps Normalize"
        )
    name = f"{modules[1]['path']}/config.json"
    config = read_config(files, name)
    # Older files have a flag for each mode, such as pooling_mode_mean_tokens.
    flags = [re.sub("^pooling_mode_|_tokens?$", "", key) for key in config if config[key] is True]
    mode = config.get("pooling_mode") or "+".join(flag for flag in flags if flag != "include_prompt")
    if not isinstance(mode, str) or mode not in POOLINGS:
        raise ValueError(f"the pooling in its {name} is {mode!r}, not one of {', '.join(POOLINGS)}")
    if prompt and not config.get("include_prompt", True):
        raise ValueError("it excludes its prompt from the pooling, which is not supported")
    return mode


def read_max_length(files: Files) -> int:
    if configured := read_config(files, "sentence_bert_config.json").get("max_seq_length"):
        return int(configured)
    limits = [
        read_config(files, "tokenizer_config.json").get("model_max_length"),
        read_config(files, "config.json").get("max_position_embeddings"),
    ]
    # transformers writes "no limit" as -1 or 1e30.
    if not (limits := [int(limit) for limit in limits if limit and 0 < limit < 1e9]):
        raise ValueError("it states no length limit; give max_seq_length in its sentence_bert_config.json")
    return min(limits)
