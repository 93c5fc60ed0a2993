"""Llama or Granite safetensors to a GGUF file, with NumPy alone."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

from llmgames.errors import StudyError

_USE_GGUF = "Name a GGUF file of the model instead, as local:OWNER/REPOSITORY/FILE.gguf or local:PATH.gguf."
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "granite": gguf.MODEL_ARCH.GRANITE}
# llama.cpp's names for the ways of splitting text into words, by their steps in tokenizer.json.
_SPLITTERS: dict[tuple[str, ...], str] = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_PLAIN_STEP = {"individual_digits": True, "use_regex": True, "add_prefix_space": False}


def check_convertible(folder: Path) -> None:
    """Refuse what would convert to a model that runs, and plays wrongly."""
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        if not (folder / name).is_file():
            raise StudyError(f"The model has no {name}, so it cannot be converted. {_USE_GGUF}")
    config = _read(folder, "config.json")
    if not _is_plain(config):
        kind = config.get("model_type")
        raise StudyError(f"Only plain Llama and Granite models can be converted, not this {kind}. {_USE_GGUF}")
    if not _splitter(_read(folder, "tokenizer.json")):
        raise StudyError(f"Only models with SmolLM's or Granite's kind of tokenizer can be converted. {_USE_GGUF}")
    if not gguf.SpecialVocab(folder).chat_template:
        raise StudyError("The model has no chat template. Choose its instruction-tuned version.")


def published_precision(folder: Path) -> str:
    """The type that keeps most of the weights as they are stored.

    F16 holds BF16's digits, and more. In BF16 itself, llama.cpp is 3 points from transformers on Granite.
    """
    sizes: Counter[str] = Counter()
    for file in folder.glob("*.safetensors"):
        with SafetensorsLocal(file) as tensors:
            for tensor in tensors.values():
                sizes[_checked(tensor.dtype).removeprefix("B")] += int(np.prod(tensor.shape))
    return max(sizes, key=sizes.__getitem__)


def convert(folder: Path, target: Path, precision: str) -> None:
    """Write the model in `folder`, which has passed `check_convertible`, to `target`, as Q8_0, F16 or F32."""
    config = _read(folder, "config.json")
    heads = config["num_attention_heads"]
    shared_heads = config.get("num_key_value_heads", heads)
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if precision == "F32" else f"MOSTLY_{precision}"])
    _add_shape(writer, config, heads, shared_heads)
    _add_tokenizer(writer, folder, config["vocab_size"])
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])
    for source_name, tensor in _tensors(folder):
        name = names.get_name(source_name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise StudyError(f"The tensor {source_name} is not part of a plain model. {_USE_GGUF}")
        if ".attn_q." in name or ".attn_k." in name:
            tensor = _interleave(tensor, heads if ".attn_q." in name else shared_heads)
        if tensor.ndim == 2 and tensor.shape[1] % 32 == 0:
            kind = gguf.GGMLQuantizationType[precision]
            writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(folder: Path, name: str) -> dict[str, Any]:
    return json.loads((folder / name).read_bytes())


def _is_plain(config: dict[str, Any]) -> bool:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    head = config.get("head_dim")
    return (
        config.get("model_type") in _ARCHITECTURES
        and rope.get("rope_type", rope.get("type", "default")) == "default"
        and config.get("hidden_act", "silu") == "silu"
        and (not head or head * config["num_attention_heads"] == config["hidden_size"])
    )


def _splitter(tokenizer: dict[str, Any]) -> str | None:
    first = tokenizer.get("pre_tokenizer") or {}
    steps = first.get("pretokenizers", [first])
    unusual = any(step.get(option, plain) != plain for step in steps for option, plain in _PLAIN_STEP.items())
    if unusual or tokenizer.get("normalizer") or tokenizer.get("model", {}).get("ignore_merges"):
        return None
    return _SPLITTERS.get(tuple(step.get("type") for step in steps))


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any], heads: int, shared_heads: int) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config["model_type"] == "granite":
        writer.add_attention_scale(config.get("attention_multiplier", 1))
        writer.add_embedding_scale(config.get("embedding_multiplier", 1))
        writer.add_residual_scale(config.get("residual_multiplier", 1))
        writer.add_logit_scale(config.get("logits_scaling", 1))


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    tokens = [f"[PAD{number}]" for number in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for token, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = token, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_splitter(tokenizer)))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _tensors(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    kinds = gguf.GGMLQuantizationType
    for file in sorted(folder.glob("*.safetensors")):
        with SafetensorsLocal(file) as tensors:
            for name, tensor in tensors.items():
                values = gguf.dequantize(np.asarray(tensor.mmap_bytes()), kinds[_checked(tensor.dtype)])
                yield name, values.reshape(tensor.shape)


def _checked(kind: str) -> str:
    if kind not in ("BF16", "F16", "F32"):
        raise StudyError(f"The model's weights are {kind}, which cannot be converted. {_USE_GGUF}")
    return kind


def _interleave(weights: np.ndarray, heads: int) -> np.ndarray:
    """transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
    return weights.reshape(heads, 2, -1, *weights.shape[1:]).swapaxes(1, 2).reshape(weights.shape)
