"""From a `local:` name to a GGUF file on this computer, downloaded and converted once."""

import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub
from filelock import FileLock
from huggingface_hub.utils import disable_progress_bars

from llmgames.errors import StudyError
from llmgames.models.convert import check_convertible, convert
from llmgames.models.model import LOCAL

_DESCRIPTION = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]


def fetch(name: str) -> tuple[Path, str]:
    """The model's GGUF file, and the revision of its weights."""
    source = name.removeprefix(LOCAL)
    path = Path(source).expanduser()
    if path.is_file():
        return path, _checksum([path])
    if path.is_dir():
        check_convertible(path)
        revision = _checksum(file for pattern in [*_DESCRIPTION, "*.safetensors"] for file in path.glob(pattern))
        return _converted(path, revision), revision
    parts = source.split("/")
    if path.is_absolute() or source.startswith(".") or (source.endswith(".gguf") and len(parts) < 3):
        raise StudyError(f"There is no model at {source}. Check the path, or name a Hub repository.")
    if source.endswith(".gguf"):
        file = "/".join(parts[2:])
        folder = _download("/".join(parts[:2]), [file])
        if not (folder / file).is_file():
            raise StudyError(f"The repository has no file {file}. Check its list of files on huggingface.co.")
        return folder / file, folder.name
    check_convertible(_download(source, _DESCRIPTION))  # before gigabytes of weights are fetched in vain
    folder = _download(source, [*_DESCRIPTION, "model*.safetensors"])
    return _converted(folder, folder.name), folder.name


def _download(repository: str, patterns: list[str]) -> Path:
    try:
        with disable_progress_bars():
            return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # the Hub's client lets through errors of several libraries
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise StudyError(
            f"Could not download {repository} from huggingface.co ({reason}). "
            "Check the name and the network, set HF_TOKEN for a gated model, or name a local file or folder."
        ) from None


def _checksum(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:40]


def _converted(folder: Path, revision: str) -> Path:
    target = huggingface_hub.cached_assets_path("llmgames", "gguf", revision) / "model-q8_0.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            print("Converting the model for llama.cpp. This is done once.", file=sys.stderr)
            draft = target.with_suffix(".part")
            convert(folder, draft)
            draft.replace(target)
    return target
