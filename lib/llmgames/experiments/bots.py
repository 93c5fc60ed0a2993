"""Players that follow a rule. A bot is a function of the past rounds and a random generator."""

import random
from collections import Counter
from collections.abc import Callable, Sequence

from llmgames.errors import StudyError, unknown
from llmgames.experiments import brockbank
from llmgames.experiments.populations import AxelrodPlayer, OpenSpielPlayer, as_bot
from llmgames.games import PD, RPS, Game, payoffs_of

# The match's rounds that were not void, oldest first. In each, the bot's own move comes first.
History = Sequence[tuple[str, ...]]
Bot = Callable[[History, random.Random], str]

BEATEN_BY = {"R": "P", "P": "S", "S": "R"}


def _pick(moves: Sequence[str], rng: random.Random) -> str:
    # Of the generator's methods, only random() is promised to give the same stream in every Python.
    return moves[int(rng.random() * len(moves))]


def _beat_last(history: History, rng: random.Random) -> str:
    return BEATEN_BY[history[-1][1]] if history else _pick(RPS.moves, rng)


def _beat_frequent() -> Bot:
    counts: Counter[str] = Counter()

    def bot(history: History, rng: random.Random) -> str:
        counts.update(other for _, other in history[counts.total() :])
        most = max(counts[move] for move in RPS.moves)
        return BEATEN_BY[_pick([move for move in RPS.moves if counts[move] == most], rng)]

    return bot


def _grim() -> Bot:
    seen, betrayed = 0, False

    def bot(history: History, rng: random.Random) -> str:
        nonlocal seen, betrayed
        betrayed = betrayed or any(other == "D" for _, other in history[seen:])
        seen = len(history)
        return "D" if betrayed else "C"

    return bot


def _built_in(game: Game) -> dict[str, Bot]:
    """The bots that can play `game`, newly made so that no two seats share one."""
    bots: dict[str, Bot] = {"uniform": lambda history, rng: _pick(game.moves, rng)}
    if set(game.moves) == set(RPS.moves):
        bots["always-rock"] = lambda history, rng: "R"
        bots["cycle"] = lambda history, rng: RPS.moves[len(history) % 3]
        bots["beat-last"] = _beat_last
        bots["beat-frequent"] = _beat_frequent()
    if set(game.moves) == set(PD.moves):
        bots["always-cooperate"] = lambda history, rng: "C"
        bots["always-defect"] = lambda history, rng: "D"
        bots["defect-once"] = lambda history, rng: "C" if history else "D"
        bots["tit-for-tat"] = lambda history, rng: history[-1][1] if history else "C"
        bots["grim"] = _grim()
        bots["win-stay-lose-shift"] = lambda history, rng: "D" if history and len(set(history[-1])) > 1 else "C"
    return bots


_HOME_GAME = {name: game for game in (RPS, PD) for name in _built_in(game)} | {
    "brockbank:NAME": RPS,
    "openspiel:NAME": RPS,
    "axelrod:NAME": PD,
}
_ANSWERS_ONE_OPPONENT = {"beat-last", "beat-frequent", "tit-for-tat", "grim", "win-stay-lose-shift"}


def is_recorded(name: str) -> bool:
    """Whether the bot's moves are stored like a model's, so that a replay needs no extra."""
    return name.startswith(("openspiel:", "axelrod:"))


def home_of(name: str) -> Game:
    library, colon, _ = name.partition(":")
    return _HOME_GAME[f"{library}:NAME" if colon else name]


def check_bot(name: str, game: Game | None, seats: int, seat: int = 1) -> None:
    """Refuse a bot that cannot take a seat in this game, if that is known yet. Imports neither extra."""
    library, _, strategy = name.partition(":")
    home = _HOME_GAME.get(f"{library}:NAME" if strategy else name)
    if home is None:
        raise StudyError(f"{unknown('bot', name, _HOME_GAME)} A model is given as lg.Model({name!r}).")
    if library == "brockbank" and strategy not in brockbank.NAMES:
        raise unknown("bot of Brockbank and Vul", strategy, brockbank.NAMES)
    if game is None:
        return
    if name != "uniform" and set(game.moves) != set(home.moves):
        raise StudyError(
            f"The bot {name!r} plays games whose moves are {', '.join(home.moves)}, and those of {game.name!r} are "
            f"{', '.join(game.moves)}. Choose from {', '.join(_built_in(game))}, or give a function of your own."
        )
    if (belief := _mistaken_belief(name, game, seat)) is not None:
        raise StudyError(
            f"The bot {name!r} takes it that {belief}, and the payoffs of {game.name!r} say otherwise. "
            "Choose another bot, or give a function of your own."
        )
    if seats > 2 and (name in _ANSWERS_ONE_OPPONENT or strategy):
        others = [other for other in _built_in(game) if other not in _ANSWERS_ONE_OPPONENT]
        raise StudyError(
            f"The bot {name!r} answers one opponent, so it cannot play among {seats}. "
            f"Choose from {', '.join(others)}, or give a function of your own."
        )


def _mistaken_belief(name: str, game: Game, seat: int) -> str | None:
    """Some bots know what wins without reading the payoffs."""

    def earns(own: str, other: str) -> float:
        return payoffs_of(game, seat)[game.moves.index(own)][game.moves.index(other)]

    if game.payoffs is None:
        return None
    if name.startswith(("beat-", "brockbank:", "openspiel:")):
        usual = all(
            earns(best, move) > earns(own, move) for move, best in BEATEN_BY.items() for own in BEATEN_BY if own != best
        )
        return None if usual else "P beats R, S beats P and R beats S"
    if name == "win-stay-lose-shift" and any(earns(move, "C") < earns(move, "D") for move in PD.moves):
        return "it wins when the other plays C"
    return None


def make_bot(name: str, game: Game, rounds: int) -> Bot:
    """A fresh bot, which has passed `check_bot`, for one seat of one match of `rounds` rounds."""
    library, _, strategy = name.partition(":")
    if library == "brockbank":
        return brockbank.BrockbankBot(strategy)
    if library == "openspiel":
        return as_bot(OpenSpielPlayer(strategy, rounds))
    if library == "axelrod":
        return as_bot(AxelrodPlayer(strategy, game))
    return _built_in(game)[name]
