"""Every public function, class and method, by the name that the manual gives it."""

import inspect
import tempfile

import llmgames as lg
from llmgames import phrases


def given_to_a_game():
    """The classes of the match and the seat that a game's function gets."""
    classes = {}

    def game(match):
        classes.update(match=type(match), seat=type(match.seats[0]))
        yield match.seats[0].ask("side", "Heads or tails?", ["H", "T"])
        return [0]

    with tempfile.TemporaryDirectory() as root:
        lg.play(game, ["uniform"], root=root)
    return classes


def public_objects():
    found = {}
    for name in lg.__all__:
        member = getattr(lg, name)
        if inspect.ismodule(member):
            found |= {f"lg.{name}.{each}": getattr(member, each) for each in member.__all__}
        else:
            found[f"lg.{name}"] = member
    for owner, kind in ({"lg.Game": lg.Game, "lg.Study": lg.Study} | given_to_a_game()).items():
        methods = inspect.getmembers(kind, inspect.isroutine)
        found |= {f"{owner}.{name}": method for name, method in methods if not name.startswith("_")}
    found |= {f"phrases.{name}": getattr(phrases, name) for name in phrases.__all__}
    return {name: member for name, member in found.items() if callable(member)}


PUBLIC = public_objects()
