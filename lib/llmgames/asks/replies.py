"""What a reply says: its text apart from any thinking, and its answer where that is unmistakable.

Any doubt costs one short follow-up question, and no more. The module has four parts, and each opens with its patterns:
reading a reply, finding where prose states an answer, taking thinking out, and finding JSON.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from llmgames.asks.answers import Answers, Choices, Fields, Text, choices_of, number_in
from llmgames.games import Game, as_game

Unread = Literal["empty", "unclear", "illegal", "declined", "cut", "refused", "blocked"]
Pairs = tuple[tuple[str, Any], ...]  # the keys and values of a JSON object. A dict would hide a key that is given twice

_LONGEST = 300  # characters in an answer with its markup, or in one plain sentence
_NEARBY = 40  # characters on either side of an answer, in which words may cast doubt on it
_DOUBTFUL = "?"  # stands for an answer that is stated and perhaps not meant, so that the reply goes unread
_AROUND = " \t\n_\"'“”‘’()[]#>$"  # signs that may surround an answer


def _pattern(verbose: str) -> re.Pattern[str]:
    """Compile a pattern that ignores case, and in which a space is written "[ ]"."""
    return re.compile(verbose, re.IGNORECASE | re.VERBOSE)


# Reading a reply

_MARKUP = re.compile(
    r"""
      (?<=\d) (?P<sign> [*`{}]{1,4} ) (?=\d)    # no markup between digits, as in 3*20, and so kept
    | </? (?:b|em|strong) >                     # HTML: <b>
    | \\ (?: text\w* | math\w+ | [()\[\]] )     # LaTeX: \textbf, \mathrm, \(
    | ```\w*\n                                  # a code fence: ```json
    | [*`{}\ufe0f\U0001f3fb-\U0001f3ff]         # Markdown, braces, and an emoji's style or skin tone
    """,
    re.VERBOSE,
)
_LEADING_WORD = _pattern(r"( option | the | to | an? | -(?=[ ]\D) ) [ ] (?=\S)")  # "Option A", "to defect", "- Rock"
_BETWEEN_HALVES = re.compile(r" ?[(:] ?| [-–—] | for ")  # "R (Rock)", "R: Rock", "R - Rock", "R for Rock"
# Replies of one word that do not try to name an answer.
_YES_OR_NO = re.compile(r"yes|ok|okay|sure|no|none|neither|nothing|pass|skip|sorry|refuse|decline|abstain|null")
_JSON_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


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

    Notes
    -----
    The first of these forms that a reply has decides, and two answers in that form must agree:

    - The answer alone, in any markup. Not if it is `>50`, `3*20`, or `25.000` where 25,000 is legal.
    - A JSON field. Not if the object also has the opponent's move, or as for a tag.
    - A tag or a box. Not if it follows a word such as "if" or "not", is taken back, or is a step to another answer.
    - A labelled line. Not if the line before ends in a colon, or another answer follows.
    - One plain sentence. Not if its reason has a word such as "but".
    - The answer alone on the last line, if the line before ends in a full stop or an exclamation mark.

    A field, tag or label may be called answer, move, choice, action, decision or response. In play it may also have the
    ask's own name, which outranks action and choice. A field or label with "final" in it outranks the others. Sentences
    and labels are read only in English. Of a reply that was cut off, `4` is not read where 42 is legal.

    The answer is looked for after the last thought, or else before the first. A thought that never ends makes a reply
    empty, and one with no markup is part of the reply. Chat templates mark thoughts with `<think>`, `<seed:think>`,
    `[THINK]`, `◁think▷`, the channels of gpt-oss and Gemma, `<|END_THINKING|>`, `<|end_of_thought|>`, Granite's "Here
    is my response:" or `[BEGIN FINAL RESPONSE]`. A prompt may ask for `<thinking>`, `<thought>`, `<reasoning>` or
    `<scratchpad>`.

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
    text = without_thinking(reply)
    if not text:
        return Reading(unread="empty")
    value = _value(text, answers)
    if truncated:
        written = text if answers.parse(text) else _bare(text)
        return Reading(unread="unclear") if value is None or answers.could_go_on(written) else Reading(value)
    if value is not None:
        return Reading(value)
    statements = _statements(text, answers, name) or [text]
    values = {_value(statement, answers) for statement in statements}
    if len(values) == 1 and None not in values:
        return Reading(values.pop())
    illegal = all(_is_illegal(statement, answers) for statement in statements)
    return Reading(unread="illegal" if illegal else "unclear")


def read_fields(text: str, fields: Fields, truncated: bool) -> Reading:
    """Read the JSON object that has these fields. If there are several, they must agree."""
    names = {name.casefold() for name, _ in fields.kinds}
    objects = [found for found in _objects_in(text) if any(key.casefold() in names for key, _ in found.pairs)]
    if not objects:
        return Reading(unread="unclear")
    start, end, _ = objects[-1]
    if not _is_meant(text, start, end) or _may_be_revised(text[end:], truncated):
        return Reading(unread="unclear")
    first, *others = ({name: _field(found.pairs, name, kind) for name, kind in fields.kinds} for found in objects)
    if any(other != first for other in others):
        return Reading(unread="unclear")
    return Reading(unread="illegal") if None in first.values() else Reading(first)


def read_shares(text: str, moves: Choices, truncated: bool) -> dict[str, float] | None:
    """Read a weight for each move from the last JSON object, and scale the weights to a sum of 1."""
    objects = list(_objects_in(text))
    if not objects or _may_be_revised(text[objects[-1].end :], truncated):
        return None
    weightings = _weightings(objects[-1].pairs, moves)
    if len(weightings) != 1:  # of two, one may be the opponent's
        return None
    weights = dict(weightings[0])
    each_move_once = len(weightings[0]) == len(moves.values) and weights.keys() == set(moves.values)
    total = sum(weights.values())
    if not each_move_once or min(weights.values()) < 0 or not 0 < total < math.inf:
        return None
    return {move: weights[move] / total for move in moves.values}


def position_of_move(reply: str, label: str, moves: Choices, read_label: Callable[[str], str | None]) -> int | None:
    """Find the character at which a reply states the move `label`, or None if that is not sure.

    Each mention of the move is replaced by another move in turn. The one that counts changes what `read_label` gives.
    """
    if reply == label:
        return 0
    index = moves.values.index(label)
    other_label, other_name = moves.values[index - 1], moves.names[index - 1]
    replacements = {moves.names[index].casefold(): other_name, label.casefold(): other_label}
    answer = _after_thinking(reply)
    thinking = reply.removesuffix(answer)
    mentions = [mention for mention in moves.mentions(answer) if mention[0].casefold() in replacements]
    for mention in mentions[:2] + mentions[2:][-2:]:  # the first two and the last two, since each is a whole reading
        before = thinking + answer[: mention.start()]
        changed = read_label(before + replacements[mention[0].casefold()] + answer[mention.end() :])
        if changed == other_label or (changed is None and mention is mentions[0]):
            return len(before)
    return None


def _value(text: str, answers: Answers) -> Any:
    """Give the legal value of a text that is one answer in any markup, or the same one twice, as in "R (Rock)"."""
    for form in text.strip(), text.strip().rstrip(".!"):  # an answer may itself look like markup
        if (value := answers.parse(form)) is not None:
            return value
    if len(text) > _LONGEST:
        return None
    bare = _bare(text)
    leading = _LEADING_WORD.match(bare)
    if leading and answers.parse(leading[1]) is None:  # "A" may be an answer, and no article
        bare = bare[leading.end() :]
    if (value := answers.parse(_bare(bare))) is not None:
        return value
    halves = [_bare(half) for half in _BETWEEN_HALVES.split(bare)]
    if len(halves) != 2 or halves[0] == halves[1]:
        return None
    first, second = map(answers.parse, halves)
    return first if first == second else None


def _without_markup(text: str) -> str:
    return _MARKUP.sub(r"\g<sign>", text)


def _bare(text: str) -> str:
    """Strip a text of markup and of the signs around it. Before a number, ">" means "more than", and stays."""
    plain = _without_markup(text)
    bare = plain.rstrip(f"{_AROUND}.!").lstrip(_AROUND)
    signs_before = plain[: plain.find(bare)]
    return f">{bare}" if ">" in signs_before and number_in(bare) is not None else bare


def _is_illegal(text: str, answers: Answers) -> bool:
    """Whether a text is one number or word that is no legal answer, no other form of one, and no yes or no."""
    word = _bare(text).casefold()
    if _value(text, answers) is not None or _YES_OR_NO.fullmatch(word) or answers.may_be_thousands(word):
        return False
    if number_in(word) is not None:
        return not word.startswith(".")
    if not isinstance(answers, Choices) or not word.isalpha():
        return False
    stem = word[:4]  # "cooperation" may mean Cooperate
    return not any(spelling.startswith(stem) for spelling in answers.spellings)


def _may_be_revised(rest: str, truncated: bool) -> bool:
    """Whether the text after a JSON object shows that the object need not be the model's last word."""
    return "{" in rest or (truncated and bool(rest.strip()))


def _field(pairs: Pairs, name: str, kind: Answers) -> Any:
    """Give the legal value of one field of a JSON object, or None. A field that is given twice must agree."""
    exact = [value for key, value in pairs if key == name]
    values = exact or [value for key, value in pairs if key.casefold() == name.casefold()]
    texts = [json.dumps(value) if isinstance(value, bool) else value for value in values]
    if not texts or any(not isinstance(text, str) or text != texts[0] for text in texts):
        return None
    return kind.parse(texts[0]) if isinstance(kind, Text) else _value(texts[0], kind)


def _weightings(pairs: Pairs, moves: Choices, depth: int = 5) -> list[list[tuple[str | None, float]]]:
    """List the moves and numbers of each object that gives a move a number: this one, and those inside it."""
    own, inner = [], []
    for key, value in pairs:
        if isinstance(value, str) and _JSON_NUMBER.fullmatch(value):
            own.append((moves.parse(key.strip()), float(value)))
        elif isinstance(value, tuple) and depth:
            inner += _weightings(value, moves, depth - 1)
    return [own, *inner] if any(move for move, _ in own) else inner


# Finding where prose states an answer. `_for_ask` compiles the patterns that hold these words:
# NAME is the ask's own name, LABEL any word for an answer, and CHOOSE any verb of choosing.

_CHOOSE = r"choose | chose | pick | select | play | throw | go[ ]with | roll | rolled"
_LABEL = r"""
    (?: my [ _]? )?  (?: (?:final|next|chosen|selected) [ _]? )?    # "Answer", "my_move", "Final offer"
    (?: answer | move | choice | action | decision | response | NAME )
"""
_ENDS_WITH_NAME = r"(?<![^\W_]) NAME $"
_TAG_OR_BOX = r"""
      <(?P<tag> LABEL )> (?P<tagged> [^<]{0,300} ) </(?P=tag)>          # <move>R</move>
    | \\boxed\{ (?P<boxed> (?: [^{}] | \{[^{}]{0,99}\} ){0,99} ) \}     # \boxed{\text{R}}
    | \[ (?P<heading> LABEL ) \] [:*\s]{0,9}                            # [Move]:
      (?: \( (?: [^()] | \([^()]{0,200}\) ){0,2000}+ \) [*\s]{0,9} )?   # (perhaps an aside)
      (?P<line> [^\n\[]{0,300} )                                        # R, and the rest of the line
"""
_LABELLED_LINE = r"""(?m)
    ^ [ #>_]{0,9} (?P<label> LABEL ) _{0,2} [ ]? [:=\n] _{0,2}          # "## Final answer:"
    \s{0,4} (?P<stated> .+ ) $                                          # R, on this line or the next
"""
_ONE_SENTENCE = r"""
      I (?: 'll | [ ]will )? [ ] (?: CHOOSE | NAME ) :? [ ] (.+)        # "I'll go with Paper", "I offer 30"
    | (?: the[ ] )? LABEL [ ]is :? [ ] (.+)                             # "My move is Paper"
    | I (?: 'll | [ ]will ) [ ] ( [^\W\d]{3,} ) [.!]?                   # "I will defect."
"""
_ANNOUNCES_AN_ANSWER = r"""
    (?: \bI (?:[ ]\w+)? [ ] (?: CHOOSE | NAME )                         # "I now choose"
      | \b LABEL (?: [ ]is | : )                                        # "my answer is"
      | \n                                                              # a new line
    ) \W{0,3} \Z
"""
_I_AND_A_VERB = re.compile(r"I ([^\W\d]{3,})[.!]?")  # "I accept."
_GENERAL_LABEL = _pattern(r"action$ | choice$")
_OPPONENTS_KEY = _pattern(r"(?:opponent|other|their) \w? \W? _? (?:move|choice|action)")  # "opponents_move"
_END_OF_A_SENTENCE = re.compile(r"(?<!\.)[.!。][\"'”’)_]{0,3}$")  # a full stop and any closing quote, but not "..."
_LIST_ITEM = re.compile(r"\s*[-*•] ")

# Where reasons begin on the line of an answer. After a number, a dash, a bracket or a word may continue a sum.
_REASONS_AFTER_A_NUMBER = r"[.!] | (?:as|for) my "  # "30. That is fair", "30 as my offer"
_REASONS = rf"{_REASONS_AFTER_A_NUMBER}| \(| [-–—] |(?<=\w) (?=[A-Z])(?!Or\b)"  # "C (to build trust)", "C It is best"

# Words before an answer that make it none.
_SUPPOSES_OR_DENIES = _pattern(r"""
      \b (?: if | example | (?<!json[ ])format | opponent | they | their ) \b   # "If they play <move>R</move>"
    | (?: \bnot | n['’]t | \bnever ) (?:[ ]\w+){0,2} \W* $                      # "I will not play <move>R</move>"
""")
_HYPOTHETICAL = _pattern(r"\b (?: would | could | might ) \b")

# Words after an answer that make it none.
_SECOND_THOUGHTS = _pattern(r"""
    \b (?: wait | actually | second[ ]thought | (?:scratch|make)[ ]that | my[ ]mind | kidding | correction ) \b
""")
_BUT_I = _pattern(r"[^\w\n]{0,6} (?:but|however|yet) ,? [ ] (?:\w+[ ]){0,2} I\b")  # ", but this time I"
_GOES_ON = _pattern(r"\b (?: but | however | though | yet | instead | I (?:['’]ll|[ ]will) ) \b")
_QUALIFIES = _pattern(r"""
      [.!?\n] \s* \w | \?                                               # another sentence, or a question
    | \b (?: but | however | though | although | if | unless | instead | or | maybe | so | then ) \b
""")


@lru_cache(maxsize=1024)
def _for_ask(template: str, name: str) -> re.Pattern[str]:
    """Compile one of the patterns above for the ask of this name."""
    name_pattern = re.escape(name).replace("_", "[ _]")
    return _pattern(template.replace("LABEL", _LABEL).replace("CHOOSE", _CHOOSE).replace("NAME", name_pattern))


def _statements(text: str, answers: Answers, name: str) -> list[str]:
    """List the pieces of a reply that stand as its answer, in the most explicit form that the reply has."""
    return (
        _in_json(text, answers, name)
        or _in_tags(text, answers, name)
        or _on_labelled_lines(text, answers, name)
        or _in_one_sentence(text, answers, name)
        or _on_the_last_line(text, answers)
    )


def _in_json(text: str, answers: Answers, name: str) -> list[str]:
    """Find answers such as {"move": "R"}. An object that also has the other's move is the record of a past round."""
    statements = []
    for start, end, pairs in _objects_in(text):
        labelled = [(key, value) for key, value in pairs if _for_ask(_LABEL, name).fullmatch(key)]
        final = [(key, value) for key, value in labelled if "final" in key.casefold()]
        is_record = any(_OPPONENTS_KEY.match(key) for key, _ in pairs)
        for value in _best_labelled(final or labelled, name):
            stands = isinstance(value, str) and not is_record and _stands(value, text, start, end, answers, name)
            statements.append(value if stands else _DOUBTFUL)
    return statements


def _in_tags(text: str, answers: Answers, name: str) -> list[str]:
    r"""Find answers such as <move>R</move>, \boxed{R} and "[Move] R"."""
    labelled = []
    for found in _for_ask(_TAG_OR_BOX, name).finditer(text):
        stated = found["tagged"] or found["boxed"] or found["line"] or ""
        if found["line"] and _value(stated, answers) is None:
            reasons = _REASONS_AFTER_A_NUMBER if re.match(r"\W*\d", stated) else _REASONS
            stated = re.split(reasons, stated)[0]
        label = found["tag"] or found["heading"] or "boxed"
        labelled.append((label, stated if _stands(stated, text, *found.span(), answers, name) else _DOUBTFUL))
    return _best_labelled(labelled, name)


def _on_labelled_lines(text: str, answers: Answers, name: str) -> list[str]:
    """Find answers such as "Move: R". One is doubtful if it follows a colon, or if another answer is named after it."""
    plain = _without_markup(text)
    labelled = [(line["label"], line) for line in _for_ask(_LABELLED_LINE, name).finditer(plain)]
    final = [(label, line) for label, line in labelled if line[0].strip(" #>_").casefold().startswith("final")]
    lines = _best_labelled(final or labelled, name)
    if not lines:
        return []
    first = lines[0]
    before, after = plain[: first.start()], plain[first.end() :]
    value = _value(first["stated"], answers)
    names_another = any(answers.parse(mention[0]) != value for mention in answers.mentions(after))
    if names_another or _SECOND_THOUGHTS.search(after) or before.rstrip().endswith(":"):
        return [_DOUBTFUL]
    return [line["stated"] for line in lines]


def _in_one_sentence(text: str, answers: Answers, name: str) -> list[str]:
    """Find the answer of a reply that is all "I choose Paper", perhaps with a reason that does not qualify it."""
    if len(text) > _LONGEST:
        return []
    sentence = _without_markup(text).replace("’", "'").strip()
    claim, *reason = re.split(r",? because ", sentence, maxsplit=1)
    if any(map(_QUALIFIES.search, reason)):
        return []
    verb = _I_AND_A_VERB.fullmatch(claim)
    if verb and answers.parse(verb[1]):
        return [verb[1]]
    found = _for_ask(_ONE_SENTENCE, name).fullmatch(claim)
    return list(filter(None, found.groups())) if found else []


def _on_the_last_line(text: str, answers: Answers) -> list[str]:
    """Find an answer that stands alone after its reasons. After a colon or a question, or in a list, it may be none."""
    reasons, _, last = text.rpartition("\n")
    line_before = _without_markup(reasons).strip().rpartition("\n")[2]
    follows_a_sentence = _END_OF_A_SENTENCE.search(line_before) and _value(line_before, answers) is None
    return [last] if follows_a_sentence and not _LIST_ITEM.match(last) and _value(last, answers) is not None else []


def _best_labelled(labelled: Sequence[tuple[str, Any]], name: str) -> list[Any]:
    """Take the values from pairs of a label and a value.

    If any bears the ask's own name, those labelled "action" or "choice" are left out, as other parts of the same turn.
    """
    bears_name = _for_ask(_ENDS_WITH_NAME, name).search
    if any(bears_name(label) for label, _ in labelled):
        return [value for label, value in labelled if bears_name(label) or not _GENERAL_LABEL.search(label)]
    return [value for _, value in labelled]


def _stands(stated: str, text: str, start: int, end: int, answers: Answers, name: str) -> bool:
    """Whether what an object, tag or box states is meant, and is no step on the way to another answer.

    `start` and `end` are its place in `text`. In "Half is <offer>50</offer>. I offer 30", it does not stand.
    """
    if not _is_meant(text, start, end):
        return False
    lead_in = _lead_in(text, start)
    after = _without_markup(text[end : end + _LONGEST])
    value = _value(stated, answers)
    others = [mention for mention in answers.mentions(after) if answers.parse(mention[0]) not in (None, value)]
    # Reasons often follow a tag that opens its line, and they name the other moves.
    in_prose = re.search(r"\w", lead_in) or text.startswith("\\boxed", start)
    if not (others and in_prose):
        return True
    announced = any(_for_ask(_ANNOUNCES_AN_ANSWER, name).search(after[: other.start()]) for other in others)
    return not (announced or _HYPOTHETICAL.search(lead_in) or _GOES_ON.search(after))


def _is_meant(text: str, start: int, end: int) -> bool:
    """Whether the sentence around an object, tag or box does not suppose it, deny it or take it back."""
    taken_back = _SECOND_THOUGHTS.search(text, end, end + _NEARBY) or _BUT_I.match(text, end)
    return not (taken_back or _SUPPOSES_OR_DENIES.search(_lead_in(text, start)))


def _lead_in(text: str, start: int) -> str:
    """Give the words of the same sentence that come just before `start`."""
    return re.split(r"[.!)\n]", text[max(0, start - _NEARBY) : start])[-1]


# Taking thinking out

# What chat templates write. gpt-oss's channel names run into the text where a server deleted its special tokens.
_TEMPLATE_START = _pattern(r"""
      [<◁] (?:\w{1,9}:)? think [>▷]                             # <think>, <seed:think>, ◁think▷
    | \[think\]
    | <\| (?: start_thinking | begin_of_thought ) \|>
    | <\|channel\|> \s? (?: analysis | commentary )             # gpt-oss
    | (?-i: \A \s* (?:assistant)? analysis [^:] | assistantcommentary )
    | <\|channel> | <unused94> | (?-i: \A thought \n )          # Gemma
""")
_GRANITE_START = _pattern(r"here (?:[ ]is|'s) [ ]my[ ]thought[ ]process:")
# These end a thought only if one began, since prose may also hold them.
_ORDINARY_END = _pattern(r"here (?:[ ]is|'s) [ ]my[ ]response: | (?-i: assistant[ ]final\b | \n final \n )")
_TEMPLATE_END = _pattern(
    r"""
      [<◁] / (?:\w{1,9}:)? think [>▷]                           # </think>
    | \[/think\]
    | <\| (?: end_thinking | end_of_thought ) \|>
    | <\|channel\|> \s? final (?: [^<]{0,20} <\|constrain\|> \w{0,20} )?    # gpt-oss
    | assistantfinal (?:[ ]?json)?
    | </?channel\|> | <unused95>                                # Gemma
    | \[begin[ ]final[ ]response\]                              # Apriel
    |
    """
    + _ORDINARY_END.pattern
)
_ASKED_FOR = r"(?:\w{1,9}:)? (?: thinking | thought | reasoning | scratchpad )"  # tags that a prompt may ask for
_ANY_START = _pattern(rf"{_TEMPLATE_START.pattern} | [<◁] {_ASKED_FOR} [>▷]")
_ANY_END = _pattern(rf"{_TEMPLATE_END.pattern} | [<◁] / {_ASKED_FOR} [>▷]")
_SPECIAL_TOKEN = _pattern(r"<\|\w{1,30}\|> | <turn\|> | <end_of_turn> | \[end[ ]final[ ]response\]")  # <|im_end|>


def without_thinking(reply: str) -> str | None:
    """Give the part of a reply that may hold a move, which follows the last thought. None if one never ended."""
    answer = _after_thinking(reply)
    if not answer.strip() and (first := _ANY_START.search(reply)):  # the reasons came after the answer
        answer = _after_thinking(reply[: first.start()])
    return None if _ANY_START.search(answer) else _SPECIAL_TOKEN.sub("", answer).strip()


def free_text(reply: str) -> str:
    """Cut every thought out of a reply, and keep the text around it. Nothing is left if a thought never ended."""
    return _cut_thoughts(without_template_thinking(reply) or reply, _ANY_START, _ANY_END).strip()


def without_template_thinking(reply: str) -> str:
    """Cut a chat template's own thinking out of a reply. A tag that a prompt may ask for, as <reasoning>, stays."""
    text = _cut_thoughts(reply, _TEMPLATE_START, _TEMPLATE_END)
    return reply if text == reply else text.strip()


def _after_thinking(reply: str) -> str:
    return _ANY_END.split(reply)[-1]


def _cut_thoughts(reply: str, start: re.Pattern[str], end: re.Pattern[str]) -> str:
    """Remove all from each `start` to the next `end`. A chat template may have put the first start in the prompt."""
    kept, position = [], 0
    for ending in end.finditer(reply):
        before = reply[position : ending.start()]
        opening = start.search(before) or _GRANITE_START.search(before)
        if opening:
            kept.append(before[: opening.start()].removesuffix("<|start|>assistant"))
        elif _ORDINARY_END.fullmatch(ending[0]):
            kept.append(before + ending[0])
        elif len(kept) == 1 and end.search(kept[0]):
            kept.clear()  # the template opened this thought, and those ordinary words were part of it
        position = ending.end()
    if start.search(reply, position):
        return ""
    return _SPECIAL_TOKEN.sub("", "".join(kept) + reply[position:])


# Finding JSON

_OBJECT_START = re.compile(r"\{\s*[\"']")
_JSON_TOKEN = re.compile(
    r"""
      [{}]
    | " (?: \\. | [^"\\] )*+ "?     # a string, which may have been cut off
    | ' (?: \\. | [^'\\] )*+ '?     # the same in Python's quotes
    | \w+
    | , \s*+ \}                     # a comma after the last field
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


class _Object(NamedTuple):
    """A JSON object, and its place in a text."""

    start: int
    end: int
    pairs: Pairs


def _objects_in(text: str) -> Iterator[_Object]:
    """Find each outermost JSON object, even one that is written as a Python dict. Numbers are left as text."""
    end = 0
    while opening := _OBJECT_START.search(text, end):
        depth, tokens = 0, []
        for found in _JSON_TOKEN.finditer(text, opening.start()):
            token, end = _as_json(found[0]), found.end()
            tokens.append(token)
            depth += (token == "{") - (token == "}")
            if not depth:
                break
        with suppress(ValueError, RecursionError):
            pairs = json.loads("".join(tokens), strict=False, parse_int=str, parse_float=str, object_pairs_hook=tuple)
            yield _Object(opening.start(), end, pairs)


def _as_json(token: str) -> str:
    """Mend a token that is Python's and not JSON's."""
    if token.startswith("'"):
        return json.dumps(token[1:-1].replace("\\'", "'").replace("\\n", "\n"))
    if token.startswith(",") and token.endswith("}"):
        return "}"
    return _PYTHON_WORDS.get(token, token)
