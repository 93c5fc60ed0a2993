"""Reading an answer from a reply, only where it is unmistakable. Any doubt costs one short question, and no more."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from llmgames.experiments.answers import Answers, Choices, choices_of, number_in
from llmgames.experiments.objects import Fields, objects_in
from llmgames.experiments.thinking import END, without_thinking
from llmgames.games import Game, as_game

Unread = Literal["empty", "unclear", "illegal", "declined", "cut"]

_LONGEST = 300  # characters in an answer with its markup, or in one plain sentence
_MARKUP = re.compile(r"</?(?:b|em|strong)>|\\(?:text\w*|math\w+|[()\[\]])|```\w*\n|[*`{}\ufe0f\U0001f3fb-\U0001f3ff]")
_AROUND = " \t\n_\"'“”‘’()[]#>$"
_ASIDE = r"\((?:[^()]|\([^()]{0,200}\)){0,2000}+\)"
_CHOSE = r"choose|chose|pick|select|play|throw|go with|roll|rolled"
_DOUBT = re.compile(r"\b(?:wait|actually|second thought|(?:scratch|make) that|my mind|kidding|correction)\b", re.I)
_SUPPOSING = re.compile(r"\b(?:if|example|format|opponent|they|their)\b", re.IGNORECASE)
_TURNS = re.compile(r"[.!?\n]\s*\w|\?|\b(?:but|however|though|although|if|unless|instead|or|maybe|so|then)\b", re.I)
_REFUSALS = {"no", "none", "neither", "nothing", "pass", "skip", "sorry", "refuse", "decline", "abstain", "null"}
_ASSENTS = {"yes", "ok", "okay", "sure"}
# Where reasons begin on the line of an answer. After a number, a dash, a bracket or a word may continue a sum.
_REASONS_AFTER_A_NUMBER = r"[.!] | (?:as|for) my "
_REASONS = rf"{_REASONS_AFTER_A_NUMBER}| \(| [-–—] |(?<=\w) (?=[A-Z])(?!Or\b)"


class Reading(NamedTuple):
    value: Any = None
    unread: Unread | None = None  # why there is no value


def parse_move(reply: str, game: str | Game, *, truncated: bool = False) -> str | None:
    """The move that `reply` unmistakably states, or None, for which play asks the model what it chose.

    `game` is "rps", "pd" or your own Game. `truncated` says that the token cap cut the reply.
    """
    return read(reply, choices_of(as_game(game)), truncated=truncated).value


def read(reply: str, answers: Answers, name: str = "move", truncated: bool = False) -> Reading:
    """`name` is the question's own, which a field, a tag or a label may bear."""
    if not (text := without_thinking(reply)):
        return Reading(unread="empty")
    if truncated:
        whole = _value(text, answers) if not answers.could_go_on(text if answers.named(text) else _bare(text)) else None
        return Reading(unread="unclear") if whole is None else Reading(whole)
    if (value := _value(text, answers)) is not None:
        return Reading(value)
    stated = _stated(text, answers, name) or [text]
    values = {_value(each, answers) for each in stated}
    if len(values) == 1 and None not in values:
        return Reading(values.pop())
    return Reading(unread="illegal" if all(_is_illegal(each, answers) for each in stated) else "unclear")


def _bare(text: str) -> str:
    return _MARKUP.sub("", text).strip(_AROUND).rstrip(f"{_AROUND}.!").lstrip(_AROUND)


def _value(text: str, answers: Answers) -> Any:
    """Of a text that is one answer, in any markup, or the same one twice, as in "R (Rock)"."""
    for form in text.strip(), text.strip().rstrip(".!"):  # an answer may itself look like markup
        if (value := answers.named(form)) is not None:
            return value
    if len(text) > _LONGEST:
        return None
    bare = _bare(text)
    if (lead := re.match(r"(?i)(option|the|to|an?|-(?= \D)) (?=\S)", bare)) and answers.named(lead[1]) is None:
        bare = bare[lead.end() :]
    if (value := answers.named(_bare(bare))) is not None:
        return value
    halves = [_bare(half) for half in re.split(r" ?[(:] ?| [-–—] | for ", bare)]
    values = {answers.named(half) for half in halves}
    return values.pop() if len(halves) == len({*halves}) == 2 and len(values) == 1 else None


def _is_illegal(text: str, answers: Answers) -> bool:
    """One number or word that is no legal answer, no other form of one, and no yes or no."""
    word = _bare(text).casefold()
    if _value(text, answers) is not None or word in _REFUSALS | _ASSENTS:
        return False
    if number_in(word) is not None:
        return not word.startswith(".")
    return (
        isinstance(answers, Choices) and word.isalpha() and not any(s.startswith(word[:4]) for s in answers.spellings)
    )


def _stated(text: str, answers: Answers, name: str) -> list[str]:
    """What stands as the answer, in the most explicit form that the reply has."""
    own = re.escape(name).replace("_", "[ _]")
    label = (
        rf"(?:my[ _]?)?(?:(?:final|next|chosen|selected)[ _]?)?(?:answer|move|choice|action|decision|response|{own})"
    )
    return (
        [_meant(value, text, start, end) for start, end, held in objects_in(text) for value in _in_fields(held, label)]
        or list(_in_tags(text, label, answers))
        or list(_on_lines(text, label, answers))
        or _in_a_sentence(text, label, own, answers)
    )


def _in_fields(fields: Fields, label: str) -> list[str]:
    """An object that also has the other's move is the record of a past round."""
    found = [(key, value) for key, value in fields if re.fullmatch(label, key, re.IGNORECASE)]
    record = any(re.match(r"(?i)(?:opponent|other|their)\w?\W?_?(?:move|choice|action)", key) for key, _ in fields)
    final = [(key, value) for key, value in found if "final" in key.casefold()]
    return [value if isinstance(value, str) and not record else "?" for _, value in final or found]


def _in_tags(text: str, label: str, answers: Answers) -> Iterator[str]:
    closed = rf"<({label})>(?P<tag>[^<]{{0,300}})</\1>|\\boxed\{{(?P<box>(?:[^{{}}]|\{{[^{{}}]{{0,99}}\}}){{0,99}})\}}"
    opened = rf"\[{label}\][:*\s]{{0,9}}(?:{_ASIDE}[*\s]{{0,9}})?(?P<line>[^\n\[]{{0,300}})"
    for found in re.finditer(f"{closed}|{opened}", text, re.IGNORECASE):
        stated = found["tag"] or found["box"] or found["line"] or ""
        if found["line"] and _value(stated, answers) is None:
            stated = re.split(_REASONS_AFTER_A_NUMBER if re.match(r"\W*\d", stated) else _REASONS, stated)[0]
        yield _meant(stated, text, found.start(), found.end())


def _meant(stated: str, text: str, start: int, end: int) -> str:
    """A field or tag is no answer inside a sentence that supposes or quotes it, or if it is taken back at once."""
    lead_in = re.split(r"[.!)\n]", text[max(0, start - 40) : start])[-1]
    return "?" if _SUPPOSING.search(lead_in) or _DOUBT.search(text, end, end + 40) else stated


def _on_lines(text: str, label: str, answers: Answers) -> Iterator[str]:
    """A labelled line counts unless it continues a lead-in, or another answer is named after it."""
    plain = _MARKUP.sub("", text)
    lines = list(re.finditer(rf"(?im)^[ #>_]{{0,9}}{label}_{{0,2}} ?[:=\n]_{{0,2}}\s{{0,4}}(.+)$", plain))
    lines = [line for line in lines if line[0].strip(" #>_").casefold().startswith("final")] or lines
    if lines:
        value, rest = _value(lines[0][1], answers), plain[lines[0].end() :]
        wavers = _DOUBT.search(rest) or any(answers.named(word[0]) != value for word in answers.mentions(rest))
        led_in = plain[: lines[0].start()].rstrip().endswith(":")
        yield from ["?"] if wavers or led_in else (line[1] for line in lines)


def _in_a_sentence(text: str, label: str, own: str, answers: Answers) -> list[str]:
    """The whole reply is "I choose Paper", perhaps with a reason that does not turn against it."""
    sentence = _MARKUP.sub("", text[: _LONGEST + 1]).replace("’", "'").strip()
    claim, *reason = re.split(r",? because ", sentence, maxsplit=1)
    if len(text) > _LONGEST or any(map(_TURNS.search, reason)):
        return []
    if (verb := re.fullmatch(r"I ([^\W\d]{3,})[.!]?", claim)) and answers.named(verb[1]):  # "I accept."
        return [verb[1]]
    chose = rf"I(?:'ll| will)? (?:{_CHOSE}|{own}):? (.+)|(?:the )?{label} is:? (.+)|I(?:'ll| will) ([^\W\d]{{3,}})[.!]?"
    found = re.fullmatch(chose, claim, re.IGNORECASE)
    return [found[found.lastindex or 0]] if found else []


def place_of_move(reply: str, label: str, moves: Choices, reader: Callable[[str], str | None]) -> int | None:
    """Where the reply states its move, if that is sure: the mention whose change changes what `reader` makes of it."""
    if reply == label:
        return 0
    start, index = len(reply) - len(END.split(reply)[-1]), moves.values.index(label)
    spellings = label.casefold(), moves.names[index].casefold()
    mentions = [each for each in moves.mentions(reply[start:]) if each[0].casefold() in spellings]
    for mention in mentions[:2] + mentions[2:][-2:]:  # a few only, since each is a whole reading
        other = (moves.values if mention[0].casefold() == spellings[0] else moves.names)[index - 1]
        changed = reader(reply[: start + mention.start()] + other + reply[start + mention.end() :])
        if changed == moves.values[index - 1] or (changed is None and mention is mentions[0]):
            return start + mention.start()
    return None
