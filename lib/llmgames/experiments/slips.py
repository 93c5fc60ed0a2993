"""Designs that would be paid for, and would measure nothing."""

import random
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

from llmgames.errors import StudyError
from llmgames.experiments.cast import Cast
from llmgames.experiments.digests import digest
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompter import Prompter, sources_of

_GIVEN = ("seat", "round", "rounds", "moves", "payoffs", "history", "last")
_SALT = "one for all cells"
_MATCHES_TRIED, _ROUNDS_TRIED = 30, 12


def refuse_slips(design: Sequence[Experiment], new: Collection[str]) -> None:
    """`new` has the keys of the experiments with no stored reply. The others were paid for, and must replay."""
    played = [experiment for experiment in design if experiment.models]
    for experiment in played:
        if experiment.key in new:
            _refuse_single_braces(experiment)
    alike = [[(experiment, _signs(experiment)) for experiment in played]]
    while alike:  # a group is split by each sign in turn, so unlike cells part at once
        groups = defaultdict(list)
        for experiment, signs in alike.pop():
            groups[next(signs, None)].append((experiment, signs))
        for sign, group in groups.items():
            if len(group) > 1 and any(experiment.key in new for experiment, _ in group):
                if sign is None:
                    raise StudyError(
                        f"{group[0][0].title!r} and {group[1][0].title!r} have the same players, rules and messages, "
                        "so any difference between them would be chance. Use every factor in what is sent: in a "
                        "template, as {{ name }}. To repeat an experiment, give each its own seed= or sample=."
                    )
                alike.append(group)


def _refuse_single_braces(experiment: Experiment) -> None:
    for script in (script for script in experiment.scripts.values() if not script.steady):
        for name in re.findall(r"(?<![{\w'\"])\{ ?(\w+) ?\}(?!\})", "\n".join(sources_of(script.prompt))):
            if name in (*script.prompt.values, *_GIVEN) and name not in script.uses:
                raise StudyError(
                    f"The template of {experiment.title!r} would send {{{name}}} as it stands. Write "
                    f"{{{{ {name} }}}} for its value, or {{{{ '{{{name}}}' }}}} if the braces are meant."
                )


def _signs(experiment: Experiment) -> Iterator[Hashable]:
    """All but its messages, and then those, over invented matches."""
    identity, game = experiment.identity, experiment.matrix
    yield digest(
        identity["players"], experiment.rounds, experiment.seed, identity.get("sample"), identity.get("labels")
    )
    if game is None:
        yield from map(Cast(experiment, salt=_SALT).signs, range(_MATCHES_TRIED))
        return
    yield game.moves, game.payoffs, game.payoffs2
    for match in range(_MATCHES_TRIED):
        for script in experiment.scripts.values():
            chance, length = random.Random(match), experiment.rounds if match == _MATCHES_TRIED - 1 else _ROUNDS_TRIED
            played = script.outcomes[match : match + 1] or script.outcomes  # at first, each for a whole match
            rounds = [chance.choice(played) for _ in range(min(experiment.rounds, length) - 1)]
            prompter = Prompter(script, match, salt=_SALT)
            said = dict.fromkeys(range(1, len(rounds) + 2), ["word"] * script.steps)
            for count in range(len(rounds) + 1):
                yield digest(
                    script.prompt.pattern, script.prompt.stated, prompter.messages(rounds[:count], said, script.steps)
                )
