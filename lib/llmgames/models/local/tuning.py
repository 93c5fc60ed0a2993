"""`lg.tune`: from a local model and lessons to a new model's folder, whole or not at all."""

import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from llmgames.errors import StudyError, non_negative, whole_number
from llmgames.models.model import LOCAL, TUNED, TUNING_NOTE, Model, split_precision

Lesson = tuple[str, dict[str, float]]
_TUNING_PACKAGES = ("torch", "transformers", "peft")
_LESSON_FORM = 'A lesson is a pair, such as ("Toss a coin: H or T.", {"H": 0.5, "T": 0.5}).'


def tune(
    model: Model | str,
    lessons: Iterable[tuple[str, Mapping[str, float]]],
    folder: str | Path,
    *,
    seed: int = 0,
    steps: int | None = None,
) -> Model:
    """Teach a `local:` model to reply with given probabilities. Needs the extra `tune`.

    Parameters
    ----------
    model : Model or str
        A `local:` model whose weights are safetensors.
    lessons : list of (str, dict)
        Pairs of a prompt and `{reply: probability}`.
    folder : str or Path
        Where the new model is written, with a note of how it was made. It must not exist.
    seed : int
        Sets the lessons' order and the adapter's start.
    steps : int, optional
        Each takes eight lessons. By default there are enough to see each lesson once, and at least 100.

    Returns
    -------
    Model
        The tuned model, with the other settings of `model`.

    Notes
    -----
    A lesson's probabilities must sum to 1, within 0.02. Only the model's `system` prompt is added to it, so write in
    any identifier or history that play will add.

    The loss is the Kullback-Leibler divergence from the lesson to the model's probabilities of whole replies, with no
    sampling. PEFT's LoRA, of rank 16 on every linear layer, is trained in 32 bits by AdamW, at a rate that rises to
    0.001 and falls to 0. The tuned model plays in 32 bits, unless the first one's name ends in `:Q8_0`.

    Examples
    --------
    >>> lessons = [("Toss a coin: H or T.", {"H": 0.5, "T": 0.5})]
    >>> fair = lg.tune("local:HuggingFaceTB/SmolLM2-135M-Instruct", lessons, "fair")  # doctest: +SKIP
    """
    base = Model(model) if isinstance(model, str) else model
    if not isinstance(base, Model) or not base.is_local:
        raise StudyError(
            f"Only a local: model can be tuned, not {model}. Try local:HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    checked = _checked_lessons(lessons)
    seed = whole_number("seed", seed, least=0, most=2**32 - 1)
    steps = None if steps is None else whole_number("steps", steps)
    target = Path(folder).expanduser().absolute()
    _require_absent(target)
    if not all(map(find_spec, _TUNING_PACKAGES)):
        raise StudyError('Tuning needs PyTorch and PEFT. In the project\'s folder: pip install -e ".[tune]"')
    from llmgames.models.local import training, weights

    name = LOCAL + Path(folder).as_posix()
    _, precision = split_precision(base.name)
    if precision:  # the two models must differ in their training alone
        name += f":{precision}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
            source, revision = weights.safetensors(base.name)
            draft = Path(scratch, "model")
            measured = training.train(source, base.system, checked, draft, seed, steps)
            for file in weights.DESCRIPTION:
                if (source / file).is_file():
                    shutil.copyfile(source / file, draft / file)  # as they were, so that only the weights differ
            lessons_jsonl = "".join(json.dumps(lesson) + "\n" for lesson in checked).encode()
            note = {
                "model": name, "id": TUNED + weights.folder_checksum(draft)[:12],
                "base": base.name, "revision": revision, "system": base.system, "seed": seed,
                "lessons": len(checked), "lessons_sha256": hashlib.sha256(lessons_jsonl).hexdigest(),
                **measured, "versions": {package: version(package) for package in ("llmgames", *_TUNING_PACKAGES)},
            }  # fmt: skip
            (draft / TUNING_NOTE).write_text(json.dumps(note, indent=2) + "\n", "utf-8")
            (draft / "lessons.jsonl").write_bytes(lessons_jsonl)
            _require_absent(target)  # again, since training takes long
            draft.rename(target)
    except OSError as error:
        raise StudyError(f"Cannot write the model to {folder}: {error}. Choose another folder, or make room.") from None
    return replace(base, name=name, endpoint=None, label=None)


def _require_absent(target: Path) -> None:
    if target.exists() or target.is_symlink():
        raise StudyError(f"{target} exists, and tuning never overwrites. Choose a new folder, or remove that one.")


def _checked_lessons(lessons: object) -> list[Lesson]:
    """Check a user's lessons, and return them with probabilities that sum to exactly 1."""
    given = list(lessons) if isinstance(lessons, Iterable) and not isinstance(lessons, str | Mapping) else []
    if not given:
        raise StudyError(f"lessons must be a list with at least one lesson. {_LESSON_FORM}")
    checked = []
    for number, lesson in enumerate(given, 1):
        match lesson:
            case (str(prompt), Mapping() as shares) if prompt.strip():
                pass
            case _:
                raise StudyError(f"Lesson {number} is {lesson!r:.80}. {_LESSON_FORM}")
        for reply, share in shares.items():
            if not isinstance(reply, str) or not reply.strip():
                raise StudyError(f"Lesson {number} has the reply {reply!r}. Give each reply as text, such as '1'.")
            non_negative(f"In lesson {number}, the probability of {reply!r}", share, most=1)
        total = sum(shares.values())
        # Three shares typed as 0.33 mean thirds.
        if not math.isclose(total, 1, abs_tol=0.0201):
            raise StudyError(f"The probabilities of lesson {number} sum to {total:g}. Make them sum to 1.")
        checked.append((prompt, {reply: float(share / total) for reply, share in shares.items()}))
    return checked
