"""What a reply says: its text apart from any thinking, and its answer where that is unmistakable.

Any doubt costs one short follow-up question, and no more.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar

from llmgames.asks.answers import Answers, Choices, Fields, Text, choices_of, number_in
from llmgames.games import Game, as_game

Unread = Literal["empty", "unclear", "illegal", "declined", "cut", "refused", "blocked"]
_Stated = TypeVar("_Stated")

_LONGEST = 300  # characters in an answer with its markup, or in one plain sentence
_MARKUP = re.compile(
    r"(?<=\d)(?P<sign>[*`{}]{1,4})(?=\d)|"  # which is no markup, as in 3*20
    r"</?(?:b|em|strong)>|\\(?:text\w*|math\w+|[()\[\]])|```\w*\n|[*`{}\ufe0f\U0001f3fb-\U0001f3ff]"
)
_AROUND = " \t\n_\"'“”‘’()[]#>$"
_ASIDE = r"\((?:[^()]|\([^()]{0,200}\)){0,2000}+\)"
_CHOSE = r"choose|chose|pick|select|play|throw|go with|roll|rolled"
_LABEL = r"(?:my[ _]?)?(?:(?:final|next|chosen|selected)[ _]?)?(?:answer|move|choice|action|decision|response|%s)"
_DOUBT = re.compile(r"\b(?:wait|actually|second thought|(?:scratch|make) that|my mind|kidding|correction)\b", re.I)
_SUPPOSING = re.compile(
    r"\b(?:if|example|(?<!json )format|opponent|they|their)\b|(?:\bnot|n['’]t|\bnever)(?: \w+){0,2}\W*$", re.IGNORECASE
)
_BUT_I = re.compile(r"[^\w\n]{0,6}(?:but|however|yet),? (?:\w+ ){0,2}I\b", re.IGNORECASE)
_TURNS = re.compile(r"[.!?\n]\s*\w|\?|\b(?:but|however|though|although|if|unless|instead|or|maybe|so|then)\b", re.I)
_UNREAL = re.compile(r"\b(?:would|could|might)\b", re.IGNORECASE)
_GOES_ON = re.compile(r"\b(?:but|however|though|yet|instead|I(?:['’]ll| will))\b", re.IGNORECASE)
_WEIGHT = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_REFUSALS = {"no", "none", "neither", "nothing", "pass", "skip", "sorry", "refuse", "decline", "abstain", "null"}
_ASSENTS = {"yes", "ok", "okay", "sure"}
# Where reasons begin on the line of an answer. After a number, a dash, a bracket or a word may continue a sum.
_REASONS_AFTER_A_NUMBER = r"[.!] | (?:as|for) my "
_REASONS = rf"{_REASONS_AFTER_A_NUMBER}| \(| [-–—] |(?<=\w) (?=[A-Z])(?!Or\b)"

Pairs = tuple[tuple[str, Any], ...]  # a JSON object. A dict would hide a field that is given twice

# What chat templates write. gpt-oss's channel names run into the text where a server deleted its special tokens.
_TEMPLATE_START = (
    r"[<◁](?:\w{1,9}:)?think[>▷]|\[think\]|<\|(?:start_thinking|begin_of_thought)\|>|"
    r"<\|channel\|>\s?(?:analysis|commentary)|(?-i:\A\s*(?:assistant)?analysis[^:]|assistantcommentary)|"  # gpt-oss
    r"<\|channel>|<unused94>|(?-i:\Athought\n)"  # Gemma
)
_TEMPLATE_END = (
    r"[<◁]/(?:\w{1,9}:)?think[>▷]|\[/think\]|<\|(?:end_thinking|end_of_thought)\|>|"
    r"<\|channel\|>\s?final(?:[^<]{0,20}<\|constrain\|>\w{0,20})?|assistantfinal(?: ?json)?|"  # gpt-oss
    r"</?channel\|>|<unused95>|\[begin final response\]"  # Gemma and Apriel
)
_GRANITE_START = r"here(?: is|'s) my thought process:"
_ORDINARY_END = r"here(?: is|'s) my response:|(?-i:assistant final\b|\nfinal\n)"  # which prose may also hold
_ASKED_FOR = r"(?:\w{1,9}:)?(?:thinking|thought|reasoning|scratchpad)"  # tags that a prompt may ask for

_START = re.compile(rf"{_TEMPLATE_START}|[<◁]{_ASKED_FOR}[>▷]", re.IGNORECASE)
_END = re.compile(rf"{_TEMPLATE_END}|[<◁]/{_ASKED_FOR}[>▷]|{_ORDINARY_END}", re.IGNORECASE)
_OWN_START = re.compile(_TEMPLATE_START, re.IGNORECASE)
_OWN_END = re.compile(f"{_TEMPLATE_END}|{_ORDINARY_END}", re.IGNORECASE)
_CONTROL = re.compile(r"<\|\w{1,30}\|>|<turn\|>|<end_of_turn>|\[end final response\]", re.IGNORECASE)

_OPENING = re.compile(r"\{\s*[\"']")
_TOKEN = re.compile(r"""[{}]|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|\w+|,\s*+\}|.""", re.DOTALL)
_PYTHON = {"True": "true", "False": "false", "None": "null"}


class Reading(NamedTuple):
    """What was made of one reply."""

    value: Any = None
    unread: Unread | None = None  # why there is no value
    complaint: str | None = None  # what a user's `read` wants the model to be told
    weights: dict[str, float] | None = None  # the stated shares that the value was drawn from


def parse_move(reply: str, game: str | Game, *, truncated: bool = False) -> str | None:
    """Read the move that a reply unmistakably states, as play does.

    Parameters
    ----------
    reply : str
        What a model wrote.
    game : str or Game
        "rps", "pd" or your own game.
    truncated : bool
        Whether the reply was cut off. It is then read only if it is a move alone that could not go on.

    Returns
    -------
    str or None
        The move. For None, play asks the model what it chose.

    Examples
    --------
    >>> lg.parse_move("I'll go with Paper because it beats Rock", "rps")
    'P'
    >>> print(lg.parse_move("Rock again would be predictable.", "rps"))
    None
    """
    return read(reply, choices_of(as_game(game)), truncated=truncated).value


def read(reply: str, answers: Answers, name: str = "move", truncated: bool = False) -> Reading:
    """Read one choice or amount. `name` is the ask's own, which a field, a tag or a label may bear."""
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


def _plain(text: str) -> str:
    return _MARKUP.sub(lambda found: found["sign"] or "", text)


def _bare(text: str) -> str:
    """Without markup, or the signs around it. Before a number, ">" means "more than", and stays."""
    plain = _plain(text)
    bare = plain.strip(_AROUND).rstrip(f"{_AROUND}.!").lstrip(_AROUND)
    return f">{bare}" if ">" in plain[: plain.find(bare)] and number_in(bare) is not None else bare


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
    if _value(text, answers) is not None or word in _REFUSALS | _ASSENTS or answers.may_be_thousands(word):
        return False
    if number_in(word) is not None:
        return not word.startswith(".")
    return (
        isinstance(answers, Choices) and word.isalpha() and not any(s.startswith(word[:4]) for s in answers.spellings)
    )


def _stated(text: str, answers: Answers, name: str) -> list[str]:
    """What stands as the answer, in the most explicit form that the reply has."""
    own = re.escape(name).replace("_", "[ _]")
    label = _LABEL % own
    return (
        _in_fields(text, label, own, answers)
        or _own_first(list(_in_tags(text, label, own, answers)), own)
        or list(_on_lines(text, label, own, answers))
        or _in_a_sentence(text, label, own, answers)
        or _on_the_last_line(text, answers)
    )


def _own_first(labelled: Sequence[tuple[str, _Stated]], own: str) -> list[_Stated]:
    """The ask's own name outranks "action" and "choice", which may be other parts of the same turn."""
    owned = [bool(re.search(rf"(?i)(?<![^\W_]){own}$", label)) for label, _ in labelled]
    return [
        stated
        for (label, stated), is_own in zip(labelled, owned, strict=True)
        if is_own or not any(owned) or not re.search(r"(?i)action$|choice$", label)
    ]


def _in_fields(text: str, label: str, own: str, answers: Answers) -> list[str]:
    """An object that also has the other's move is the record of a past round."""
    stated = []
    for start, end, fields in objects_in(text):
        found = [(key, value) for key, value in fields if re.fullmatch(label, key, re.IGNORECASE)]
        final = [(key, value) for key, value in found if "final" in key.casefold()]
        record = any(re.match(r"(?i)(?:opponent|other|their)\w?\W?_?(?:move|choice|action)", key) for key, _ in fields)
        for value in _own_first(final or found, own):
            meant = isinstance(value, str) and not record and _is_meant(text, start, end)
            stated.append(value if meant and not _is_replaced(value, text, start, end, own, answers) else "?")
    return stated


def _in_tags(text: str, label: str, own: str, answers: Answers) -> Iterator[tuple[str, str]]:
    """The name of each tag or box, and what it holds."""
    closed = rf"<({label})>(?P<tag>[^<]{{0,300}})</\1>|\\boxed\{{(?P<box>(?:[^{{}}]|\{{[^{{}}]{{0,99}}\}}){{0,99}})\}}"
    opened = rf"\[(?P<name>{label})\][:*\s]{{0,9}}(?:{_ASIDE}[*\s]{{0,9}})?(?P<line>[^\n\[]{{0,300}})"
    for found in re.finditer(f"{closed}|{opened}", text, re.IGNORECASE):
        stated = found["tag"] or found["box"] or found["line"] or ""
        if found["line"] and _value(stated, answers) is None:
            stated = re.split(_REASONS_AFTER_A_NUMBER if re.match(r"\W*\d", stated) else _REASONS, stated)[0]
        place = text, found.start(), found.end()
        meant = _is_meant(*place) and not _is_replaced(stated, *place, own, answers)
        yield found[1] or found["name"] or "boxed", stated if meant else "?"


def _lead_in(text: str, start: int) -> str:
    return re.split(r"[.!)\n]", text[max(0, start - 40) : start])[-1]


def _is_meant(text: str, start: int, end: int) -> bool:
    """An object, tag or box is no answer in a sentence that supposes, quotes or denies it, or takes it back."""
    taken_back = _DOUBT.search(text, end, end + 40) or _BUT_I.match(text, end)
    return not (taken_back or _SUPPOSING.search(_lead_in(text, start)))


def _is_replaced(stated: str, text: str, start: int, end: int, own: str, answers: Answers) -> bool:
    """Whether one is a step on the way to another answer, as in "Half is [50]. I offer 30"."""
    lead_in, rest, value = _lead_in(text, start), _plain(text[end : end + _LONGEST]), _value(stated, answers)
    others = [word for word in answers.mentions(rest) if answers.named(word[0]) not in (None, value)]
    # Reasons often follow a tag that opens its line, and they name the other moves.
    in_prose = re.search(r"\w", lead_in) or text.startswith("\\boxed", start)
    if not (others and in_prose):
        return False
    claim = rf"(?i)(?:\bI(?: \w+)? (?:{_CHOSE}|{own})|\b{_LABEL % own}(?: is|:)|\n)\W{{0,3}}\Z"
    claimed = any(re.search(claim, rest[: word.start()]) for word in others)
    return bool(claimed or _UNREAL.search(lead_in) or _GOES_ON.search(rest))


def _on_lines(text: str, label: str, own: str, answers: Answers) -> Iterator[str]:
    """A labelled line counts unless it continues a lead-in, or another answer is named after it."""
    plain = _plain(text)
    lines = list(re.finditer(rf"(?im)^[ #>_]{{0,9}}({label})_{{0,2}} ?[:=\n]_{{0,2}}\s{{0,4}}(.+)$", plain))
    lines = [line for line in lines if line[0].strip(" #>_").casefold().startswith("final")] or lines
    if lines := _own_first([(line[1], line) for line in lines], own):
        value, rest = _value(lines[0][2], answers), plain[lines[0].end() :]
        wavers = _DOUBT.search(rest) or any(answers.named(word[0]) != value for word in answers.mentions(rest))
        led_in = plain[: lines[0].start()].rstrip().endswith(":")
        yield from ["?"] if wavers or led_in else (line[2] for line in lines)


def _in_a_sentence(text: str, label: str, own: str, answers: Answers) -> list[str]:
    """The whole reply is "I choose Paper", perhaps with a reason that does not turn against it."""
    sentence = _plain(text[: _LONGEST + 1]).replace("’", "'").strip()
    claim, *reason = re.split(r",? because ", sentence, maxsplit=1)
    if len(text) > _LONGEST or any(map(_TURNS.search, reason)):
        return []
    if (verb := re.fullmatch(r"I ([^\W\d]{3,})[.!]?", claim)) and answers.named(verb[1]):  # "I accept."
        return [verb[1]]
    chose = rf"I(?:'ll| will)? (?:{_CHOSE}|{own}):? (.+)|(?:the )?{label} is:? (.+)|I(?:'ll| will) ([^\W\d]{{3,}})[.!]?"
    found = re.fullmatch(chose, claim, re.IGNORECASE)
    return [found[found.lastindex or 0]] if found else []


def _on_the_last_line(text: str, answers: Answers) -> list[str]:
    """A reason, and then the answer alone. After a colon, a question or an item of a list, it may be no choice."""
    reason, _, last = text.rpartition("\n")
    before = _plain(reason).strip().rpartition("\n")[2]
    ends_a_sentence = re.search(r"(?<!\.)[.!。][\"'”’)_]{0,3}$", before) and _value(before, answers) is None
    is_an_item = re.match(r"\s*[-*•] ", last)
    return [last] if ends_a_sentence and not is_an_item and _value(last, answers) is not None else []


def read_fields(text: str, fields: Fields, truncated: bool) -> Reading:
    """Read the JSON object that has these fields. If there are several, they must agree."""
    names = {name.casefold() for name, _ in fields.kinds}
    objects = [each for each in objects_in(text) if any(key.casefold() in names for key, _ in each[2])]
    if not objects or not _is_meant(text, *objects[-1][:2]):
        return Reading(unread="unclear")
    rest = text[objects[-1][1] :]
    if "{" in rest or (truncated and rest.strip()):  # it need not be the model's last word
        return Reading(unread="unclear")
    first, *others = ({name: _field(pairs, name, kind) for name, kind in fields.kinds} for *_, pairs in objects)
    if any(other != first for other in others):
        return Reading(unread="unclear")
    return Reading(unread="illegal") if None in first.values() else Reading(first)


def _field(pairs: Pairs, name: str, kind: Answers) -> Any:
    """The legal value of one field, or None."""
    found = [value for key, value in pairs if key == name]
    found = found or [value for key, value in pairs if key.casefold() == name.casefold()]
    texts = [json.dumps(value) if isinstance(value, bool) else value for value in found]
    if not texts or any(not isinstance(text, str) or text != texts[0] for text in texts):
        return None
    return kind.named(texts[0]) if isinstance(kind, Text) else _value(texts[0], kind)


def shares_in(answer: str, moves: Choices, truncated: bool) -> dict[str, float] | None:
    """The shares that the last JSON object states. Of two sets, one may be the opponent's, so neither counts."""
    objects = list(objects_in(answer))
    if not objects:
        return None
    _, end, fields = objects[-1]
    if "{" in answer[end:] or (truncated and answer[end:].strip()):  # it need not be the model's last word
        return None
    found = _weights_in(fields, moves)
    if len(found) != 1 or len(found[0]) != len(moves.values) or (weights := dict(found[0])).keys() != set(moves.values):
        return None
    total = sum(weights.values())
    if min(weights.values()) < 0 or not 0 < total < math.inf:
        return None
    return {move: weights[move] / total for move in moves.values}


def _weights_in(fields: Pairs, moves: Choices, depth: int = 5) -> list[list[tuple[str | None, float]]]:
    """The numbers in each object that weighs a move, this one and those inside it. Text beside them is ignored."""
    numbers = [(name, value) for name, value in fields if isinstance(value, str) and _WEIGHT.fullmatch(value)]
    own = [(moves.named(name.strip()), float(value)) for name, value in numbers]
    nested = [value for _, value in fields if isinstance(value, tuple) and depth]
    inner = [found for value in nested for found in _weights_in(value, moves, depth - 1)]
    return [own, *inner] if any(move for move, _ in own) else inner


def place_of_move(reply: str, label: str, moves: Choices, reader: Callable[[str], str | None]) -> int | None:
    """Where the reply states its move, if that is sure: the mention whose change changes what `reader` makes of it."""
    if reply == label:
        return 0
    start, index = len(reply) - len(after_thinking(reply)), moves.values.index(label)
    spellings = label.casefold(), moves.names[index].casefold()
    mentions = [each for each in moves.mentions(reply[start:]) if each[0].casefold() in spellings]
    for mention in mentions[:2] + mentions[2:][-2:]:  # a few only, since each is a whole reading
        other = (moves.values if mention[0].casefold() == spellings[0] else moves.names)[index - 1]
        changed = reader(reply[: start + mention.start()] + other + reply[start + mention.end() :])
        if changed == moves.values[index - 1] or (changed is None and mention is mentions[0]):
            return start + mention.start()
    return None


def after_thinking(reply: str) -> str:
    """All that follows the end of the last thought."""
    return _END.split(reply)[-1]


def without_thinking(reply: str) -> str | None:
    """The part of a reply in which a move is looked for: what follows the last thought. None if one never ended."""
    answer = after_thinking(reply)
    if not answer.strip() and (first := _START.search(reply)):  # the reasons came after the answer
        answer = after_thinking(reply[: first.start()])
    return None if _START.search(answer) else _CONTROL.sub("", answer).strip()


def free_text(reply: str) -> str:
    """A reply with each thought cut out, and the text around it kept. It is empty if a thought never ended."""
    return _around_thoughts(without_template_thinking(reply) or reply, _START, _END).strip()


def without_template_thinking(reply: str) -> str:
    """A reply without its chat template's own thinking. A tag that a prompt may ask for, such as <reasoning>, stays."""
    text = _around_thoughts(reply, _OWN_START, _OWN_END)
    return reply if text == reply else text.strip()


def _around_thoughts(reply: str, start: re.Pattern[str], end: re.Pattern[str]) -> str:
    kept, place = [], 0
    for ending in end.finditer(reply):
        before = reply[place : ending.start()]
        opening = start.search(before) or re.search(_GRANITE_START, before, re.IGNORECASE)
        if opening:
            kept.append(before[: opening.start()].removesuffix("<|start|>assistant"))
        elif re.fullmatch(_ORDINARY_END, ending[0], re.IGNORECASE):
            kept.append(before + ending[0])
        elif len(kept) == 1 and end.search(kept[0]):
            kept.clear()  # the template opened this thought, and those ordinary words were part of it
        place = ending.end()
    if start.search(reply, place):
        return ""
    return _CONTROL.sub("", "".join([*kept, reply[place:]]))


def objects_in(text: str) -> Iterator[tuple[int, int, Pairs]]:
    """The start, end and fields of each outermost JSON object, in Python's quotes too. Numbers are left as text."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, parts = 0, []
        for part in _TOKEN.finditer(text, opening.start()):
            parts.append(_as_json(part[0]))
            depth, end = depth + (parts[-1] == "{") - (parts[-1] == "}"), part.end()
            if not depth:
                break
        with suppress(ValueError, RecursionError):
            fields = json.loads("".join(parts), strict=False, parse_int=str, parse_float=str, object_pairs_hook=tuple)
            yield opening.start(), end, fields


def _as_json(part: str) -> str:
    if part.startswith("'"):
        return json.dumps(part[1:-1].replace("\\'", "'").replace("\\n", "\n"))
    return "}" if part[0] + part[-1] == ",}" else _PYTHON.get(part, part)
