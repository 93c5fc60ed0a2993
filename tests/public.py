"""Every public function, class and method, by the name that the manual gives it."""

import inspect

import llmgames as lg
from llmgames import phrases


def public_objects():
    found = {}
    for name in lg.__all__:
        member = getattr(lg, name)
        if inspect.ismodule(member):
            found |= {f"lg.{name}.{each}": getattr(member, each) for each in member.__all__}
        elif member not in (lg.Match, lg.Seat):  # a game is given these, and never makes them
            found[f"lg.{name}"] = member
    for owner, kind in {"lg.Game": lg.Game, "lg.Study": lg.Study, "match": lg.Match, "seat": lg.Seat}.items():
        methods = inspect.getmembers(kind, inspect.isroutine)
        found |= {f"{owner}.{name}": method for name, method in methods if not name.startswith("_")}
    found |= {f"phrases.{name}": getattr(phrases, name) for name in phrases.__all__}
    return {name: member for name, member in found.items() if callable(member)}


PUBLIC = public_objects()
