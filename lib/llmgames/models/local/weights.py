"""From a `local:` name to a GGUF file on this computer, downloaded and converted once."""

import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import huggingface_hub
from filelock import FileLock
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from huggingface_hub.utils import disable_progress_bars, filter_repo_objects

from llmgames.errors import StudyError
from llmgames.models.local.convert import check_convertible, convert, published_precision
from llmgames.models.model import LOCAL, path_of, split_precision

DESCRIPTION = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_OF_THE_FILE = "the GGUF file's"
_SAFETENSORS = [*DESCRIPTION, "model*.safetensors"]
_ON_HUB = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(?<!\.gguf)(/(?P<file>[^@]+\.gguf))?(@(?P<revision>.+))?")


def fetch(name: str, precision: str | None = None) -> tuple[Path, str, str]:
    """The model's GGUF file, the revision of its weights, and their precision.

    A revision is a commit on the Hub, or a checksum of local files. Safetensors are converted to `precision`, or to
    the one in the name, or else are kept as they were published.
    """
    name, asked = split_precision(name)
    path = path_of(name)
    if path.is_dir() or not (path.is_file() or _on_hub(name)[1]):
        folder, revision = safetensors(name)
        precision = precision or asked or published_precision(folder)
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
        check_convertible(folder)
        revision = folder_checksum(folder)
    elif folder.is_file() or (found := _on_hub(name))[1]:
        raise StudyError(f"{name} is a GGUF file, which cannot be tuned. Name the model's repository of safetensors.")
    else:
        folder = _download(found[0], found[2], DESCRIPTION)
        check_convertible(folder)  # before gigabytes of weights are fetched in vain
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
