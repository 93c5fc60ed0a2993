"""Designs that would be paid for, and would measure nothing."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from llmgames.errors import StudyError
from llmgames.experiments import rehearsal
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompter import Prompter, steps

_GIVEN = ("seat", "round", "rounds", "moves", "payoffs", "history", "last")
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
                        "so any difference between them would be chance. Use every factor in the prompt, as "
                        "{{ name }}. To repeat an experiment on purpose, give each its own seed= or sample=."
                    )
                alike.append(group)


def _refuse_single_braces(experiment: Experiment) -> None:
    for prompt in experiment.seat_prompts.values():
        if not isinstance(prompt, str):
            for name in re.findall(r"(?<![{\w'\"])\{ ?(\w+) ?\}(?!\})", "\n".join(rehearsal.sources(prompt))):
                if name in (*prompt.values, *_GIVEN) and not rehearsal.uses(prompt, name):
                    raise StudyError(
                        f"The template of {experiment.title!r} would send {{{name}}} as it stands. Write "
                        f"{{{{ {name} }}}} for its value, or {{{{ '{{{name}}}' }}}} if the braces are meant."
                    )


def _signs(experiment: Experiment) -> Iterator[str]:
    """All but its messages, and then those, over invented matches."""
    identity, rules = experiment.identity, experiment.rules
    forms = [
        (None, False) if isinstance(prompt, str) else (prompt.pattern, prompt.stated)
        for prompt in experiment.seat_prompts.values()
    ]
    sizes = experiment.rounds, experiment.seed, identity.get("sample")
    yield json.dumps(
        [identity["players"], rules.moves, rules.payoffs, rules.payoffs2, experiment.labels, forms, sizes], default=dict
    )
    outcomes = rehearsal.outcomes(identity)
    for match in range(_MATCHES_TRIED):
        chance, length = random.Random(match), experiment.rounds if match == _MATCHES_TRIED - 1 else _ROUNDS_TRIED
        played = outcomes[match : match + 1] or outcomes  # at first, each outcome for a whole match
        rounds = [chance.choice(played) for _ in range(min(experiment.rounds, length) - 1)]
        for seat, prompt in experiment.seat_prompts.items():
            prompter = Prompter(identity, match, seat, salt="one for all cells")
            said = dict.fromkeys(range(1, len(rounds) + 2), ["word"] * steps(prompt))
            for count in range(len(rounds) + 1):
                yield prompter.question(rounds[:count], said, steps(prompt)).text
