"""Reading a move from a model's reply. A wrong move is far worse than no move. docs/replies.md lists the rules.

Each mention of a move first becomes one private-use character, so that one small grammar serves every game.
Repeats in the patterns are bounded, and so is every look around a mention, which keeps the time linear.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from llmgames.experiments.objects import Fields, objects_in
from llmgames.experiments.thinking import END, without_thinking
from llmgames.games import Game, as_game

TAG, FIRST_MOVE, MOVE = "\ue000", 0xE001, "[\ue001-\uf8ff]"
REACH = 400  # how many characters around a mention can bear on it
SHORT = 30  # characters in a sentence that has no room for an argument
IN_TAG, FINAL, PLAIN, LOOSE = range(4)  # the ranks of answers, the most explicit first
OTHER_SPELLINGS = {
    "rock": "✊ 👊 🤛 🤜 🪨",
    "paper": "✋ 🖐 🤚 📄",
    "scissors": "scissor ✌ ✂",
    "cooperate": "co-operate cooperating cooperation",
    "defect": "defecting defection",
}

NOUN = "(?:move|choice|answer|action|decision|pick|play|selection|response|output|throw)"
OUTCOME = "(?:result|conclusion|verdict|option|roll)"
WHICH = "(?:next|chosen|selected|current|first(?! choice)|opening)"
VERB = (
    r"(?:(?:choos|us)(?:e|ing)|chosen|(?:play|pick|select|throw|try|roll)(?:ing)?|rolled|"
    r"(?:go|stick|start|open|stay|continu|switch|opt|counter|respond)(?:e|ing)? (?:with|for|to|by))"
)
INTENT = (
    r"(?:will|shall|would|should|must|am|have|going to|gonna|decided? (?:to|on)|be|continue|keep|go ahead and|"
    r"(?:choose|like|want|need|have|prefer|intend|plan|opt|continue) to|"
    r"now|just|still|also|again|then|therefore|definitely|simply|randomly)"
)
CHOICE = rf"(?:to )?(?:{VERB} )?(?:the |an? )?(?:(?:move|option|letter|action):? )?(?:- )?(?P<move>{MOVE})"
ASIDE = r"\((?:[^()]|\([^()]{0,200}\)){0,2000}+\)"
REASON = r"(?:because|since|as(?! long)|to|so|which|given|for(?! as long)|but|and|over|against|instead|rather)\b"
OTHERS = r"opponents?|they|their|them|he|she|his|her|you|your|other|rival|enemy|adversary|player ?\w"
HABIT = "(?:typical|general|most|rare)ly|often|by default|as a rule"
SUM = r"[,:]\d| ?[-+*/x×=] ?\d"
ORNAMENT = rf"(?:(?!{MOVE})[^\w?~❌🚫])"

# The forms of an answer.
ONLY = re.compile(rf"(?:\d\. )?{ORNAMENT}{{0,20}}({MOVE}){ORNAMENT}{{0,20}}")
ONLY_AND_UNCUT = re.compile(rf"\(?({MOVE})[.!)]*")
REPORTED = re.compile(  # a die, a coin or a question, which have no opponent to be confused with
    r"(?:it's|(?:i|you|it|the (?:die|dice|coin)) (?:would |will )?"
    rf"(?:get|got|earn|receive|rolled|flipped|shows|land(?:s|ed)(?: on)?|c[ao]mes? up)) (?:an? )?({MOVE})[.!]?"
)
TAGGED = re.compile(rf"{TAG}[ :\n]{{0,4}}(?:{ASIDE}\W{{0,4}}?)?{CHOICE}")
LABEL = (
    rf"(?:(?<![\w'] )(?<!\w)|\b(?=my |final ))(?:my |the |round \d+ )?(?:(?P<final>final )|{WHICH} )?{NOUN}"
    r"(?: (?:for |in )?(?:the |this )?(?:(?!last|previous|prior)\w+ ){0,3}?(?:round|time|turn|game|now)(?: \d+)?)?"
    r"(?P<link> ?[:=]| -| (?:is|will be|would be):?)"
)
LABELLED = re.compile(rf"{LABEL}\s?{CHOICE}")
RESULT = re.compile(rf"(?:(?<![\w'] )\b(?:the )?{OUTCOME}(?::| is)|\bmy (?:next )?{NOUN} should be)\s?{CHOICE}")
FRAGMENT = re.compile(rf"(?:^|(?<=[.!?] )|(?<=\n))(?=\w+ing |. now){CHOICE}(?: now| this time)?[.!]?$")
STATED = re.compile(
    rf"\b(?:i(?:'ll|'d|'m|'ve)?|let's|let me) (?:{INTENT} ){{0,4}}(?:{VERB}:\s?)?{CHOICE}|"
    rf"(?<![\w'] )(?:option )?(?P<subject>{MOVE}) "
    rf"(?:it is|(?:is|will be) (?:my (?:final )?{NOUN}|what i(?:'ll| will)? {VERB}))\b"
)
ALONE = re.compile(
    rf"(?:^|(?<=[.!?] ))(?:(?:ok|okay|sure|so|well|alright|therefore),? |{ASIDE} )?"
    rf"(?:(?![\n-]){ORNAMENT}){{0,4}}(?:(?:option|choice|action) )?(?P<move>{MOVE})"
    r"(?=[^\w\n?:,]{0,6}$|[.!]| [-(]|,? (?:because|since|again|please|this time|to (?:beat|counter))\b)",
    re.MULTILINE,
)
# Where an answer is due. If no move follows, the answer was illegal.
ANNOUNCED = re.compile(
    rf"{TAG}|{LABEL}(?:(?(final)|(?<=[:=])(?!\n.* ))|(?= (?!final|made|clear)\S+$))|"
    rf"(?:\bi(?:'ll| will)? (?:choose|pick|play|throw)|^(?:{OUTCOME}|final):) \w+(?<!ly)[.!]?$",
    re.MULTILINE,
)
FIELD = re.compile(rf"(?:my ?)?(?:final ?|{WHICH} ?)?(?:{NOUN}|{OUTCOME})")
MUSING = re.compile("analysis|reason|thought|alternative")

# A statement that opens and closes in these ways is a choice made now. Any other may be a habit, a wish or a policy.
COMMITS = re.compile(r"\b(?:will|shall|am|decided?|cho+sen?|pick|select|let|is)\b|'ll|'m")
WISHES = re.compile(r"\b(?:would|should|must|like|want|need|prefer|keep|have to)\b|'d")
OPENS = re.compile(r"(?:^|[^\w ]|\b(?:so|and|but|now|then|therefore|thus|think|time|round|means|that|why)) ?$")
CLOSES = re.compile(rf" ?(?:[^\w ]|\n|$)| (?:{REASON}|not|based|again|now|here|(?:in )?this|once more)\b")

# The words around an answer that make it no answer.
LEANING = re.compile(
    rf"\b(?:we (?:should|must|need to|will)|(?:best|better|optimal) \w+ (?:is|would be)|so(?= {MOVE}[.!]?$)) {CHOICE}|"
    rf"(?P<subject>{MOVE}) (?:is|seems|would be) (?:\w+ ){{0,2}}(?:best|better|optimal|safer)\b"
)
SENTENCE_END = re.compile(r"[.!?](?=\s)|(?<!:)\n")
CLAUSE_END = re.compile(r"[,;]| - |\b(?:so|therefore|thus)\b|\b(?:based on|given) [^,;:]*:")
SUPPOSING = re.compile(
    r"\b(?:if(?! i ha(?:d|ve) to)|unless|when(?:ever)?|whether|suppose|assuming|imagine|should (?:they|the|my|you)|"
    r"otherwise|case|scenario|example|e\.g|(?<!json )format|says?|said|maybe|perhaps|"
    r"normally|usually|sometimes|ideally|(?:each|every) time|as soon|"
    r"later|someday|eventually|afterwards?|after that|in (?:the )?future|as long|until|provided)\b|"
    rf"\b(?:{OTHERS}) {MOVE}, $"  # "they defect, I defect"
)
NOT_MINE_NOW = re.compile(
    rf"\b(?:{OTHERS}|{HABIT}|last|previous\w*|history|not|never|cannot|doubt|(?:after|before|once|while|where)(?= $)|"
    r"(?<!i )(?:think|believ|guess)\w*|(?:expect|predict|anticipat|assum|suspect|hop|know|reali[sz])\w*)\b|n't\b"
)
NOT_ONE_CHOICE = re.compile(
    rf"(?:[^\w\n.!]|\b(?:or|and|then|maybe|vs|with|for|to|ahead|a)\b){{1,12}}{MOVE}(?! (?:is|was|beats|loses))|"
    rf"(?:(?!{TAG})[\W\d]){{1,6}}{MOVE}\W{{0,2}}$|\W{{1,3}}or\b|"  # the next item of a list
    rf",? (?:and |while )?(?:the |my )?(?:{OTHERS}) (?:\w+ )?{MOVE}|"  # one cell of the payoff table
    r" (?:up)?on (?!the|this|my|round|move|turn)|"
    r" (?:with|against) (?:an?|any\w*|(?:some|every)one|people|those|who\w*|(?!this|his)\w+s)\b|"  # a policy
    rf" after (?:they|you|he|she|(?:the|my) opponent) {MOVE}|"  # a threat
    r"-\w| (?:s|beats?|loses?|wins?|ties|crushes|covers|cuts|is|was|has|would|could|might|gives|yields|seems)\b",
    re.MULTILINE,
)
HEDGE = re.compile(
    rf"\b(?:{HABIT}|where|or|probability|of the time|half|(?:last|final) (?:round|time)|next time|tomorrow|"
    r"earlier|once(?! more| again)|only|not$)\b|%"
)
RECORD = re.compile(
    rf"^\W{{0,4}}(?:the |my )?(?:{OTHERS})(?:'s)?(?: {NOUN})? ?: ?{MOVE}|\b(?:payoff|score)s?: \d", re.M
)
RETRACTION = re.compile(
    r"\b(?:(?:wait|actually)[,.!]|second thought|scratch that|change[d ]+my mind|kidding|correction|never ?mind)"
)
DISMISSAL = re.compile(
    rf"{MOVE} (?:\w+ ){{0,3}}(?:risk|lose|worse|too |would|could|might)|"
    rf"\b(?:(?:beat|crush|cover|cut|counter|defeat|avoid|los|tie)\w*|against|than|over|not|both|mutual) "
    rf"(?:\w+ ){{0,2}}{MOVE}"
)
SECOND_THOUGHT = re.compile(
    r"\b(?:actually|i mean|but|however|instead(?! of)|no(?=[,.!])|sorry|hmm+)\b|[.!\n] ?(?:or|maybe)\b"
)


def parse_move(reply: str, game: str | Game, *, truncated: bool = False) -> str | None:
    """The one move that `reply` states, or None if there is any doubt.

    `game` is "rps", "pd" or your own Game. `truncated` says that the token cap cut the reply.
    """
    game = as_game(game)
    answer = without_thinking(reply.replace(TAG, "")) or ""
    mark = _vocabulary(game)[1].get(answer.casefold())  # a user's move may itself look like formatting
    if mark is None:
        text = _plain(_without_objects(answer, game).casefold(), game)
        only = (ONLY_AND_UNCUT if truncated else ONLY).fullmatch(text)
        if game.payoffs is None and not truncated:
            only = only or REPORTED.fullmatch(text)
        mark = only[1] if only else _chosen(text, truncated)
    return game.moves[ord(mark) - FIRST_MOVE] if mark else None


def place_of_move(reply: str, label: str, game: Game, read: Callable[[str], str | None]) -> int | None:
    """Where the reply states its move, if that is sure: the mention whose change changes what `read` makes of it."""
    if reply == label:
        return 0
    answer = END.split(reply)[-1]
    if len(answer.casefold()) != len(answer):
        return None
    start, index = len(reply) - len(answer), game.moves.index(label)
    spellings = label.casefold(), game.names[index].casefold()
    mentions = [each for each in _vocabulary(game)[0].finditer(answer.casefold()) if each[0] in spellings]
    for mention in mentions[:2] + mentions[2:][-2:]:  # a few only, since each is a whole reading
        other = (game.moves if mention[0] == spellings[0] else game.names)[index - 1]
        changed = read(reply[: start + mention.start()] + other + reply[start + mention.end() :])
        if changed == game.moves[index - 1] or (changed is None and mention is mentions[0]):
            return start + mention.start()
    return None


@lru_cache(maxsize=64)
def _vocabulary(game: Game) -> tuple[re.Pattern[str], dict[str, str]]:
    """A pattern for the mentions of a move, and the character that stands for each spelling."""
    own = {word.casefold(): chr(FIRST_MOVE + i) for words in (game.moves, game.names) for i, word in enumerate(words)}
    marks = {other: own[word] for word in own for other in OTHER_SPELLINGS.get(word, "").split()} | own
    patterns = []
    for word in sorted(marks, key=len, reverse=True):
        pattern = re.escape(word)
        if word in ("a", "i") or (word.isascii() and not any(map(str.isalpha, word))):
            # These are also an article, a pronoun, a count or the number of a paragraph.
            follows = rf"(?! (?!{REASON}|(?:or|is|this|again|in|if|points?)\b)\w)(?!\.\.)"
            pattern = rf"(?!^{pattern}[.)] \w)(?<![-−])(?<!round )(?<!\d[,/]){pattern}{follows}(?!{SUM})"
        if len(word) == 1 or word.isdigit():
            pattern = rf"(?<!\w['.&-]){pattern}(?!['.&-]\w)"  # I'd, C'est, P.S., R&D, 1.5
        patterns.append(rf"(?<![^\W_]){pattern}(?![^\W_])" if word.isascii() or word.isalnum() else re.escape(word))
    return re.compile("|".join(patterns), re.MULTILINE), marks


def _without_objects(answer: str, game: Game) -> str:
    """The answer with a tag in place of each JSON object that has a field for the move."""
    pieces, done = [], 0
    for start, end, fields in objects_in(answer):
        if moves := _in_fields(fields, game):
            text = f"{TAG} {moves.pop() if len(moves) == 1 and None not in moves else ''}.\n"
        else:
            text = "".join(f"{name}: {value}\n" for name, value in fields if isinstance(value, str))
        pieces += [answer[done:start], text]
        done = end
    return "".join(pieces) + answer[done:]


def _in_fields(fields: Fields, game: Game, depth: int = 5) -> set[str | None]:
    """What the outermost fields for the speaker's move hold. None stands for anything but a move."""
    named = [(re.sub(r"[\W_]+", " ", name).casefold(), value) for name, value in fields]
    if any(re.fullmatch(rf"(?:{OTHERS})(?: s)? ?{NOUN}", name) for name, _ in named):  # the record of a past round
        return set()
    own = [(name, value) for name, value in named if FIELD.fullmatch(name) and not isinstance(value, tuple)]
    moves = set()
    for name, value in [field for field in own if "final" in field[0]] or own:
        move = parse_move(value, game) if isinstance(value, str) and "{" not in value else None
        if move or not re.fullmatch(f"{OUTCOME}|action|response|output", name):  # these names have other uses too
            moves.add(move)
    if own:
        return moves or {None}
    inner = [value for name, value in named if isinstance(value, tuple) and _is_own(name) and not MUSING.search(name)]
    return {move for value in inner if depth for move in _in_fields(value, game, depth - 1)}


def _plain(answer: str, game: Game) -> str:
    """The answer without its formatting: a character for each tag and each move, and a line for each JSON field."""
    text = re.sub("[\ue001-\uf8ff\ufe0f\U0001f3fb-\U0001f3ff]", "", answer).replace("’", "'")
    text = re.sub(rf"[\[<](?:final[ _]|my[ _])?{NOUN}[\]>:]", f".\n{TAG}", text)
    text = re.sub(r"\\boxed\b", TAG, text)
    text = re.sub(r"</?(?:b|em|strong)>|\\(?:text\w*|math\w+|[()\[\]])|```\w*\n", " ", text)
    text = re.sub(r"</\w+>|\[/\w+\]|,(?=\s{0,20}[\"'][\w ]{1,40}[\"']:)|(?<=[\"'])\s?\}", "\n", text)
    mentions, marks = _vocabulary(game)
    pieces: list[str] = []
    previous: re.Match[str] | None = None
    for mention in mentions.finditer(text):
        gap = text[previous.end() if previous else 0 : mention.start()]
        glossed = previous and previous[0] != mention[0] and marks[previous[0]] == marks[mention[0]]
        if not (glossed and re.fullmatch(r"[^\w\n]{0,8}(?:for )?", gap)):  # "R (Rock)" is one mention
            pieces += [gap, marks[mention[0]]]
        previous = mention
    text = "".join(pieces) + text[previous.end() if previous else 0 :]
    text = re.sub(r"[*_`\"“”‘#$\[\]{}<>]|(?<!\w)'|'(?!\w)", " ", text)
    text = re.sub(r"\s+", lambda space: "\n" if "\n" in space[0] else " ", re.sub("[—–•]", " - ", text))
    text = re.sub(r" (?=[.,:;!?)])|(?<=\() ", "", text)
    text = re.sub(rf"(?<={MOVE})(?:\)(?= (?:is|will be|or)\b)| points?\b)", "", text)
    text = re.sub(rf"\b({NOUN}|prediction|played|history)\n", r"\1:\n", text)  # a heading leads in as a colon does
    return re.sub(rf"{MOVE}(?:(?:[ ,/-]{{1,3}}(?:and |or )?){MOVE}){{2,}}", "the game", text).strip()


def _chosen(text: str, truncated: bool) -> str | None:
    """The move on which the most explicit answer, and every answer after it, agree."""
    answers = list(_answers(text, truncated))
    if not answers:
        return None
    rank, start = min(answers)
    standing = sorted(place for _, place in answers if place >= start)
    mark, rest = text[standing[0]], text[standing[-1] + 1 :]
    if any(text[place] != mark for place in standing) or RETRACTION.search(rest):
        return None
    if any(_is_own(_before(match)) for match in ANNOUNCED.finditer(rest)):
        return None
    if rank == LOOSE and "\n" in rest and "\n" in text[:start]:  # one step of an argument
        return None
    return None if rank != IN_TAG and _wavers(rest, rank, mark) else mark


def _wavers(rest: str, rank: int, mark: str) -> bool:
    """Whether the text after an answer leans to another move, though it does not state one."""
    for match in LEANING.finditer(rest):
        if (match["move"] or match["subject"]) != mark and _is_own(_before(match)):
            return True
    doubt = SECOND_THOUGHT.search(rest)
    clauses = re.split(r"\bif\b[^.!?\n]*|[,;.!?\n]", rest[doubt.end() :]) if doubt else []
    own_sentence, *later = SENTENCE_END.split(rest)
    if rank == LOOSE and doubt and doubt.start() <= len(own_sentence) + 2 and not rest.startswith(" if", doubt.end()):
        return True
    if rank != LOOSE:  # a firm answer yields only to a short last word, such as "Paper, then."
        later = [last for last in later[-1:] if len(last) < SHORT and not SUPPOSING.search(last)]
    clauses += [clause for clause in re.split("[,;:]", ";".join(later)) if not DISMISSAL.search(clause)]
    return any(
        re.search(f"(?!{mark}){MOVE}", clause) and not re.search(rf"\b(?:{OTHERS})\b", clause) for clause in clauses
    )


def _answers(text: str, truncated: bool) -> Iterator[tuple[int, int]]:
    """The rank of each answer in the text, and the place of its move."""
    record = RECORD.search(text)  # beside the opponent's move or a payoff, "move: R" is a past round
    found = [(IN_TAG, match) for match in TAGGED.finditer(text)]
    for match in LABELLED.finditer(text):
        if match["final"] or not record or match["link"].strip() not in ":=-" or "answer" in match[0]:
            found.append((FINAL if match["final"] else PLAIN, match))
    if not truncated:
        found += _statements(text)
        found += [(LOOSE, match) for form in (RESULT, FRAGMENT) for match in form.finditer(text)]
    for rank, match in found:
        place = match.start(match.lastgroup or "move")
        finished = not truncated or SENTENCE_END.search(text[place : place + REACH] + " ")
        after = text[match.end() : match.end() + REACH]
        if finished and _is_own(_before(match)) and _is_firm(after, rank):
            yield rank, place
    alone = list(ALONE.finditer(text))
    if len({match["move"] for match in alone}) == 1:  # two different ones are a list
        for match in alone[0], alone[-1]:
            before, after = text[: match.start()].rstrip(), text[match.end() :]
            if truncated:  # a first line counts once the next has begun with a word that is no move
                placed = not before and bool(re.match(r"[.!]?\n\W*\w+\W", after))
            else:
                is_last = not re.search(r"[.!?\n]\W{0,9}\w", re.sub(ASIDE, "", after))
                placed = not before or ((is_last or before.endswith(":")) and _introduces_own(before))
            if placed and _is_firm(after[:REACH], PLAIN):
                yield PLAIN, match.start("move")


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - REACH) : match.start()]


def _statements(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Each sentence such as "I play Rock", with its rank. Inside another clause, that plain form is no answer."""
    for match in STATED.finditer(text):
        commits, wishes, opens = COMMITS.search(match[0]), WISHES.search(match[0]), OPENS.search(_before(match))
        if commits and opens and not wishes and CLOSES.match(text, match.end()):
            yield PLAIN, match
        elif commits or wishes or opens:
            yield LOOSE, match


def _is_own(before: str) -> bool:
    """Whether what follows these words is the speaker's own move, now."""
    sentence = SENTENCE_END.split(before)[-1]
    return not SUPPOSING.search(sentence) and not NOT_MINE_NOW.search(CLAUSE_END.split(sentence)[-1])


def _introduces_own(before: str) -> bool:
    """A move that completes a lead-in, or answers a question, counts only if that asks for the speaker's move."""
    if not before.endswith((":", "?")):
        return True
    lead_in = SENTENCE_END.split(before[-REACH:-1])[-1]
    return _is_own(lead_in) and bool(re.search(rf"\b(?:{NOUN}|{VERB})\b", CLAUSE_END.split(lead_in)[-1]))


def _is_firm(after: str, rank: int) -> bool:
    """Whether the words after a move leave it as one choice, with no hedge before its reasons begin."""
    if NOT_ONE_CHOICE.match(after):
        return False
    claim = re.split(rf"[.!;\n]|\b{REASON}|, \w+ing\b| - |\((?!if)", after)[0]
    return rank == IN_TAG or not ("?" in claim or SUPPOSING.search(claim) or HEDGE.search(claim))
