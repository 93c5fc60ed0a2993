"""Language models play Rock-Paper-Scissors, the Prisoner's Dilemma and your own games, and we measure how."""

from importlib import import_module as _import

# Each name loads on first use, so that a replay never waits for LangChain, nor `--help` for SciPy.
# Editors find their types in __init__.pyi.
_NAMES = {
    "StudyError": "errors",
    "Game": "games",
    "Number": "asks.answers",
    "Match": "asks.match",
    "Seat": "asks.match",
    "Model": "models.model",
    "tune": "models.local.tuning",
    "Prompt": "experiments.prompts",
    "Experiment": "experiments.experiment",
    "cross": "experiments.experiment",
    "estimate": "playing.estimates",
    "play": "playing.runner",
    "play_all": "playing.runner",
    "judge": "playing.judge",
    "parse_move": "asks.replies",
    "responses": "replay.transcripts",
    "rebuild_prompt": "replay.transcripts",
    "preview": "replay.transcripts",
    "transcript": "replay.transcripts",
    "policy": "replay.policy",
    "read_moves": "moves.importing",
    "Study": "study.study",
}
_MODULES = ("paper", "plots", "stats", "verdicts")

__all__ = [*_NAMES, *_MODULES]


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _import(f"{__name__}.{name}")
    if name in _NAMES:
        return getattr(_import(f"{__name__}.{_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
