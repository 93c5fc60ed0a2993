"""From a `local:` name to a GGUF file: downloaded once, and converted from safetensors with NumPy alone."""

import hashlib
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub
import numpy as np
from filelock import FileLock
from gguf.utility import SafetensorsLocal
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from huggingface_hub.utils import disable_progress_bars, filter_repo_objects

from llmgames.errors import StudyError
from llmgames.models.model import LOCAL, path_of, split_precision

# The files that describe a model, beside its weights.
DESCRIPTION = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_GGUF_PRECISION = "the GGUF file's"  # what is stored as the precision of a model that was not converted here
_SAFETENSORS_FILES = [*DESCRIPTION, "model*.safetensors"]
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(?<!\.gguf)(/(?P<file>[^@]+\.gguf))?(@(?P<revision>.+))?")

_USE_GGUF = "Name a GGUF file of the model instead, as local:OWNER/REPOSITORY/FILE.gguf or local:PATH.gguf."
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "granite": gguf.MODEL_ARCH.GRANITE}
# llama.cpp's names for the ways of splitting text into words, by their steps in tokenizer.json.
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
# The options that those steps must have.
_PLAIN_STEP = {"individual_digits": True, "use_regex": True, "add_prefix_space": False}


def fetch(name: str, precision: str | None = None) -> tuple[Path, str, str]:
    """Get a model's GGUF file, by download and conversion if need be. Returns it, its revision and its precision.

    A revision is a commit on the Hub, or a checksum of local files. Safetensors are converted to `precision`, or to
    the one in the name, or else are kept as they were published.
    """
    name, named_precision = split_precision(name)
    path = path_of(name)
    if not _is_gguf(name):
        folder, revision = safetensors(name)
        precision = precision or named_precision or _published_precision(folder)
        return _convert_once(folder, revision, precision), revision, precision
    if named_precision:
        raise StudyError(f"{name} is a GGUF file, which is played as it is. Remove :{named_precision} from its name.")
    if path.is_file():
        parts = _find_parts(path)
        return parts[0], _checksum(parts), precision or _GGUF_PRECISION
    repository, file, revision = _parse_hub_name(name)
    folder = _download(repository, revision, _part_names(file))
    return _find_parts(folder / file)[0], folder.name, _GGUF_PRECISION


def safetensors(name: str) -> tuple[Path, str]:
    """Get the folder of a model that can be converted, by download if need be. Returns it and its revision."""
    if _is_gguf(name):
        raise StudyError(f"{name} is a GGUF file, which cannot be tuned. Name the model's repository of safetensors.")
    folder = path_of(name)
    if folder.is_dir():
        _check_convertible(folder)
        revision = folder_checksum(folder)
    else:
        repository, _, revision = _parse_hub_name(name)
        folder = _download(repository, revision, DESCRIPTION)
        _check_convertible(folder)  # before gigabytes of weights are fetched in vain
        revision = _download(repository, folder.name, _SAFETENSORS_FILES).name
    if not any(folder.glob("*.safetensors")):
        raise StudyError("The model has no safetensors weights. Name a GGUF file of it instead.")
    return folder, revision


def folder_checksum(folder: Path) -> str:
    """Digest the files of a model's folder that its replies depend on."""
    return _checksum(file for pattern in [*DESCRIPTION, "*.safetensors"] for file in folder.glob(pattern))


@cache
def unchanged(name: str, then: str, now: str) -> bool:
    """Whether two revisions from `fetch` have the same weights, tokenizer and template."""
    if then == now:
        return True
    path = path_of(name)
    if path.exists():
        return path.is_file() and then == _checksum([path])  # older stores know a split file by its first part
    repository, file, _ = _parse_hub_name(name)
    patterns = _part_names(file) if file else _SAFETENSORS_FILES
    return _hub_hashes(repository, then, patterns) == _hub_hashes(repository, now, patterns)


def convert(folder: Path, target: Path, precision: str) -> None:
    """Write the model in `folder`, which has passed `_check_convertible`, to `target`, as Q8_0, F16 or F32."""
    config = _read_json(folder, "config.json")
    heads = config["num_attention_heads"]
    key_value_heads = config.get("num_key_value_heads", heads)
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if precision == "F32" else f"MOSTLY_{precision}"])
    _add_shape(writer, config, heads, key_value_heads)
    _add_tokenizer(writer, folder, config["vocab_size"])
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])
    for source_name, tensor in _tensors(folder):
        name = names.get_name(source_name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise StudyError(f"The tensor {source_name} is not part of a plain model. {_USE_GGUF}")
        if ".attn_q." in name or ".attn_k." in name:
            tensor = _interleave(tensor, heads if ".attn_q." in name else key_value_heads)
        if tensor.ndim == 2 and tensor.shape[1] % 32 == 0:  # a matrix whose rows fill Q8_0's blocks
            kind = gguf.GGMLQuantizationType[precision]
            writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _is_gguf(name: str) -> bool:
    """Whether a name is that of a GGUF file, here or on the Hub, and not of a folder or a repository."""
    path = path_of(name)
    return path.is_file() or (not path.is_dir() and bool(_parse_hub_name(name)[1]))


def _parse_hub_name(name: str) -> tuple[str, str, str]:
    """Split a `local:` name into its Hub repository, its GGUF file or "", and its revision."""
    source = split_precision(name)[0].removeprefix(LOCAL)
    parts = _HUB_NAME.fullmatch(source)
    if not parts:
        raise StudyError(
            f"There is no model at {source}. Check the path, or name a Hub repository, as "
            "local:OWNER/REPOSITORY or local:OWNER/REPOSITORY/FILE.gguf, with any @REVISION last. "
            "The one precision that may follow a name is :Q8_0."
        )
    return parts["repository"], parts["file"] or "", parts["revision"] or "main"


def _part_names(file: str) -> list[str]:
    """List the names of all the parts of a GGUF file, from that of any one. A file that is not split has one."""
    split = re.fullmatch(r"(.*)-\d{5}-of-((?!00000)\d{5})\.gguf", file)
    if not split:
        return [file]
    stem, total = split.groups()
    return [f"{stem}-{part:05}-of-{total}.gguf" for part in range(1, int(total) + 1)]


def _find_parts(file: Path) -> list[Path]:
    """List the paths of all the parts of a GGUF file, or raise if one is missing."""
    parts = [file.with_name(part) for part in _part_names(file.name)]
    for part in parts:
        if not part.is_file():
            raise StudyError(f"The model has no file {part.name}. Check its list of files.")
    return parts


def _download(repository: str, revision: str, patterns: list[str]) -> Path:
    """Download the files that match, unless they are cached. Returns their folder, whose name is the commit."""
    with _asking_hub(f"download {repository}@{revision}"), disable_progress_bars():
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))


def _hub_hashes(repository: str, commit: str, patterns: list[str]) -> dict[str, str]:
    """Look up the hash of each file that matches at a commit, without downloading the files."""
    with _asking_hub(f"compare weights with the stored replies', for want of the files of {repository}@{commit}"):
        try:
            listed: Iterable[object] = huggingface_hub.get_cached_repo_tree(repository, revision=commit)
        except CachedRepoTreeNotFoundError:
            listed = huggingface_hub.list_repo_tree(repository, revision=commit, recursive=True)
        hashes = {file.path: file.blob_id for file in listed if isinstance(file, huggingface_hub.RepoFile)}
    return {path: hashes[path] for path in filter_repo_objects(hashes, allow_patterns=patterns)}


@contextmanager
def _asking_hub(task: str) -> Iterator[None]:
    """Turn any failure to reach the Hub into a short error, which says that we could not do `task`."""
    try:
        yield
    except Exception as error:  # the Hub's client lets through errors of several libraries
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise StudyError(
            f"Could not {task} from huggingface.co ({reason}). "
            "Check the name and the network, set HF_TOKEN for a gated model, or name a local file or folder."
        ) from None


def _checksum(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:40]


def _convert_once(folder: Path, revision: str, precision: str) -> Path:
    """Return the cached GGUF file of a model at this revision and precision, converting it if there is none."""
    target = huggingface_hub.cached_assets_path("llmgames", "gguf", revision) / f"model-{precision.lower()}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            print("Converting the model for llama.cpp. This is done once.", file=sys.stderr)
            draft = target.with_suffix(".part")
            convert(folder, draft, precision)
            draft.replace(target)
    return target


def _check_convertible(folder: Path) -> None:
    """Refuse what would convert to a model that runs, and plays wrongly."""
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        if not (folder / name).is_file():
            raise StudyError(f"The model has no {name}, so it cannot be converted. {_USE_GGUF}")
    config = _read_json(folder, "config.json")
    if not _has_plain_architecture(config):
        kind = config.get("model_type")
        raise StudyError(f"Only plain Llama and Granite models can be converted, not this {kind}. {_USE_GGUF}")
    if not _pre_tokenizer(_read_json(folder, "tokenizer.json")):
        raise StudyError(f"Only models with SmolLM's or Granite's kind of tokenizer can be converted. {_USE_GGUF}")
    if not gguf.SpecialVocab(folder).chat_template:
        raise StudyError("The model has no chat template. Choose its instruction-tuned version.")


def _published_precision(folder: Path) -> str:
    """Choose the type that keeps most of the weights as they are stored.

    F16 holds BF16's digits, and more. In BF16 itself, llama.cpp is 3 points from transformers on Granite.
    """
    sizes: Counter[str] = Counter()
    for file in folder.glob("*.safetensors"):
        with SafetensorsLocal(file) as tensors:
            for tensor in tensors.values():
                sizes[_checked_dtype(tensor.dtype).removeprefix("B")] += math.prod(tensor.shape)
    return max(sizes, key=sizes.__getitem__)


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    return json.loads((folder / name).read_bytes())


def _has_plain_architecture(config: dict[str, Any]) -> bool:
    """Whether a model is a Llama or a Granite with none of the variations that `convert` would miss."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    head_size = config.get("head_dim")
    return (
        config.get("model_type") in _ARCHITECTURES
        and rope.get("rope_type", rope.get("type", "default")) == "default"
        and config.get("hidden_act", "silu") == "silu"
        and (not head_size or head_size * config["num_attention_heads"] == config["hidden_size"])
    )


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str | None:
    """Return llama.cpp's name for how a tokenizer splits text into words, or None if it is not a known way."""
    pre_tokenizer = tokenizer.get("pre_tokenizer") or {}
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    unusual = any(step.get(option, plain) != plain for step in steps for option, plain in _PLAIN_STEP.items())
    if unusual or tokenizer.get("normalizer") or tokenizer.get("model", {}).get("ignore_merges"):
        return None
    return _PRE_TOKENIZERS.get(tuple(step.get("type") for step in steps))


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any], heads: int, key_value_heads: int) -> None:
    """Write the network's sizes and constants to the GGUF file."""
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_value_heads)
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config["model_type"] == "granite":
        writer.add_attention_scale(config.get("attention_multiplier", 1))
        writer.add_embedding_scale(config.get("embedding_multiplier", 1))
        writer.add_residual_scale(config.get("residual_multiplier", 1))
        writer.add_logit_scale(config.get("logits_scaling", 1))


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    """Write the tokenizer to the GGUF file, with its vocabulary padded to `size`."""
    tokenizer = _read_json(folder, "tokenizer.json")
    tokens = [f"[PAD{number}]" for number in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for token, number in tokenizer["model"]["vocab"].items():
        tokens[number] = token
        kinds[number] = gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_pre_tokenizer(tokenizer)))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _tensors(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor of a model by name, as float32."""
    for file in sorted(folder.glob("*.safetensors")):
        with SafetensorsLocal(file) as tensors:
            for name, tensor in tensors.items():
                kind = gguf.GGMLQuantizationType[_checked_dtype(tensor.dtype)]
                values = gguf.dequantize(np.asarray(tensor.mmap_bytes()), kind)
                yield name, values.reshape(tensor.shape)


def _checked_dtype(kind: str) -> str:
    if kind not in ("BF16", "F16", "F32"):
        raise StudyError(f"The model's weights are {kind}, which cannot be converted. {_USE_GGUF}")
    return kind


def _interleave(weights: np.ndarray, heads: int) -> np.ndarray:
    """Reorder the rows of each attention head for llama.cpp.

    transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours.
    """
    return weights.reshape(heads, 2, -1, *weights.shape[1:]).swapaxes(1, 2).reshape(weights.shape)
