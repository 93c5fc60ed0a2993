"""From a `local:` name to a GGUF file: downloaded once, and converted from safetensors with NumPy alone."""

import hashlib
import json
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

DESCRIPTION = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_OF_THE_FILE = "the GGUF file's"
_SAFETENSORS = [*DESCRIPTION, "model*.safetensors"]
_ON_HUB = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(?<!\.gguf)(/(?P<file>[^@]+\.gguf))?(@(?P<revision>.+))?")

_USE_GGUF = "Name a GGUF file of the model instead, as local:OWNER/REPOSITORY/FILE.gguf or local:PATH.gguf."
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "granite": gguf.MODEL_ARCH.GRANITE}
# llama.cpp's names for the ways of splitting text into words, by their steps in tokenizer.json.
_SPLITTERS: dict[tuple[str, ...], str] = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_PLAIN_STEP = {"individual_digits": True, "use_regex": True, "add_prefix_space": False}


def fetch(name: str, precision: str | None = None) -> tuple[Path, str, str]:
    """The model's GGUF file, the revision of its weights, and their precision.

    A revision is a commit on the Hub, or a checksum of local files. Safetensors are converted to `precision`, or to
    the one in the name, or else are kept as they were published.
    """
    name, asked = split_precision(name)
    path = path_of(name)
    if path.is_dir() or not (path.is_file() or _on_hub(name)[1]):
        folder, revision = safetensors(name)
        precision = precision or asked or _published_precision(folder)
        return _converted(folder, revision, precision), revision, precision
    if asked:
        raise StudyError(f"{name} is a GGUF file, which is played as it is. Remove :{asked} from its name.")
    if path.is_file():
        parts = _whole(path)
        return parts[0], _checksum(parts), precision or _OF_THE_FILE
    repository, file, revision = _on_hub(name)
    folder = _download(repository, revision, _parts(file))
    return _whole(folder / file)[0], folder.name, _OF_THE_FILE


def safetensors(name: str) -> tuple[Path, str]:
    """The folder of a model that can be converted, and its revision."""
    if (folder := path_of(name)).is_dir():
        _check_convertible(folder)
        revision = folder_checksum(folder)
    elif folder.is_file() or (found := _on_hub(name))[1]:
        raise StudyError(f"{name} is a GGUF file, which cannot be tuned. Name the model's repository of safetensors.")
    else:
        folder = _download(found[0], found[2], DESCRIPTION)
        _check_convertible(folder)  # before gigabytes of weights are fetched in vain
        revision = _download(found[0], folder.name, _SAFETENSORS).name
    if not any(folder.glob("*.safetensors")):
        raise StudyError("The model has no safetensors weights. Name a GGUF file of it instead.")
    return folder, revision


def folder_checksum(folder: Path) -> str:
    return _checksum(file for pattern in [*DESCRIPTION, "*.safetensors"] for file in folder.glob(pattern))


@cache
def unchanged(name: str, then: str, now: str) -> bool:
    """Whether two revisions from `fetch` have the same weights, tokenizer and template."""
    if then == now:
        return True
    if (path := path_of(name)).exists():
        return path.is_file() and then == _checksum([path])  # older stores know a split file by its first part
    repository, file, _ = _on_hub(name)
    patterns = _parts(file) if file else _SAFETENSORS
    return _hashes(repository, then, patterns) == _hashes(repository, now, patterns)


def _on_hub(name: str) -> tuple[str, str, str]:
    source = split_precision(name)[0].removeprefix(LOCAL)
    if not (found := _ON_HUB.fullmatch(source)):
        raise StudyError(
            f"There is no model at {source}. Check the path, or name a Hub repository, as "
            "local:OWNER/REPOSITORY or local:OWNER/REPOSITORY/FILE.gguf, with any @REVISION last. "
            "The one precision that may follow a name is :Q8_0."
        )
    return found["repository"], found["file"] or "", found["revision"] or "main"


def _parts(file: str) -> list[str]:
    """The names of all the parts of a split GGUF file, from that of any one."""
    if not (split := re.fullmatch(r"(.*)-\d{5}-of-((?!00000)\d{5})\.gguf", file)):
        return [file]
    return [f"{split[1]}-{part:05}-of-{split[2]}.gguf" for part in range(1, int(split[2]) + 1)]


def _whole(file: Path) -> list[Path]:
    parts = [file.with_name(part) for part in _parts(file.name)]
    for part in parts:
        if not part.is_file():
            raise StudyError(f"The model has no file {part.name}. Check its list of files.")
    return parts


def _download(repository: str, revision: str, patterns: list[str]) -> Path:
    with _asking_hub(f"download {repository}@{revision}"), disable_progress_bars():
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))


def _hashes(repository: str, commit: str, patterns: list[str]) -> dict[str, str]:
    with _asking_hub(f"compare weights with the stored replies', for want of the files of {repository}@{commit}"):
        try:
            listed: Iterable[object] = huggingface_hub.get_cached_repo_tree(repository, revision=commit)
        except CachedRepoTreeNotFoundError:
            listed = huggingface_hub.list_repo_tree(repository, revision=commit, recursive=True)
        hashes = {file.path: file.blob_id for file in listed if isinstance(file, huggingface_hub.RepoFile)}
    return {path: hashes[path] for path in filter_repo_objects(hashes, allow_patterns=patterns)}


@contextmanager
def _asking_hub(task: str) -> Iterator[None]:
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


def _converted(folder: Path, revision: str, precision: str) -> Path:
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
    config = _read(folder, "config.json")
    if not _is_plain(config):
        kind = config.get("model_type")
        raise StudyError(f"Only plain Llama and Granite models can be converted, not this {kind}. {_USE_GGUF}")
    if not _splitter(_read(folder, "tokenizer.json")):
        raise StudyError(f"Only models with SmolLM's or Granite's kind of tokenizer can be converted. {_USE_GGUF}")
    if not gguf.SpecialVocab(folder).chat_template:
        raise StudyError("The model has no chat template. Choose its instruction-tuned version.")


def _published_precision(folder: Path) -> str:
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
    """Write the model in `folder`, which has passed `_check_convertible`, to `target`, as Q8_0, F16 or F32."""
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
