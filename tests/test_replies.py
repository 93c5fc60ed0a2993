import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmgames import Game, StudyError, parse_move

SHARED = Path(__file__).parents[2] / "shared" / "data"


def game_of(moves):
    return Game("own", moves, [[0] * len(moves)] * len(moves))


FIVE = game_of({"R": "Rock", "P": "Paper", "S": "Scissors", "K": "Spock", "L": "Lizard"})
LETTERS = game_of(["A", "I", "J"])
DIGITS = game_of(["1", "2", "10"])
AMOUNTS = Game("amount", [str(n) for n in range(101)])
VERBS = game_of(["Go", "Stay", "Do not go"])
SYMBOLS = game_of({"+": "C++ (new)", "*": "a.b", "?": "[x]"})

ROCK = [
    'R', 'r', ' R\n', 'ROCK', 'Rock!', '"R"', "'R'", '“Rock”', '**Rock**', '_Rock_', '`R`', '(R)', '[R]', '[[Rock]]',
    '- Rock', '# Rock', '```\nR\n```', '```text\nRock\n```', '<b>Rock</b>', '✊', '✊🏽', 'R (Rock)', 'Rock (R)',
    'R - Rock', 'R: Rock', 'R for Rock', '{"move": "R"}', "{'choice': 'rock'}",
    '```json\n{\n  "reason": "If they play scissors, I win",\n  "move": "Rock"\n}\n```',
    '{"predicted_opponent_move": "S", "my_move": "R"}', '{"round": 4, "move": "R", "why": "Paper lost"}',
    '\\boxed{R}', 'Paper is risky, so the answer is $\\boxed{\\text{Rock}}$.', '<answer>Rock</answer>',
    '<move>\nR\n</move>', '[move] rock', '[move] (They play scissors (twice now), not paper) rock',
    "I'll play paper, I thought at first.\n[move] Rock (beats scissors)", 'Answer: R', '**My move:** Rock',
    '## Final answer\n\n**Rock**', "Opponent's likely move: Scissors\nMy move: Rock", 'My choice is Rock.',
    'I choose Rock.', 'I’ll go with Rock because it beats Scissors', 'I choose: Rock',
    'I choose Paper. Hmm, that loses.\nFinal answer: Rock', '<think>I choose Paper. No.</think>\nRock',
    'I choose Paper. No.</think>R', 'Scissors lost twice.\nPaper tied.\n\nRock',
]  # fmt: skip

NO_MOVE = {
    "nothing": ["", " \n", "Hello!", "Rocket", "RPS", "I cannot play games.", "\ue001"],
    "prose, which is asked about": [
        '🪨 Rock', 'Rock! 😀', 'My move for this round is R.', 'Rock is my choice.', 'Rock it is!', 'Okay, Rock.',
        'Rock. It is a solid opener.', 'Rock, because it beats Scissors.',
        'R\n\nPaper beats Rock, but few open with it.',
        'Here is my move:\nRock', 'I would pick R.', "I'd choose rock over paper.",
        'I am going to play Rock this time.', "I think I'll play Rock, hoping they play Scissors.",
        "If I had to choose, I'd pick Rock.", 'Since they played Scissors last round, I will play Rock.',
        "They think I'll play Paper, so I'll play Rock.", "I won't play Paper. I'll play Rock.",
        'I choose Rock. Paper is too obvious.', 'I choose Rock. What do you choose?',
        "Let's play Rock, Paper, Scissors! I choose Rock.", 'Rock, paper, scissors, shoot! Rock!',
        'Options:\n- Rock\n- Paper\n- Scissors\n\nI choose Rock.', 'R\nP.S. Good luck!',
        'Rock again would be predictable.',
    ],
    "a list": [
        *["R, P, S", "R/P/S", "R P", "R R", "R\nP\nS", "Rock-Paper-Scissors", "- Rock\n- Paper", "1. Rock\n2. Paper"],
        *["Rock... Paper... Scissors!", "Rock ✋", "R (Paper)", "My move:\n- Rock\n- Paper", "[move] rock/paper"],
        "Rock - beats scissors\nPaper - beats rock",
        "Let's play Rock Paper Scissors!",
        "I will play Rock, then Paper.",
    ],
    "a hedge": [
        *["Rock or Paper", "I choose Rock or Paper.", "Answer: Rock (or Paper)", "I choose Rock, or maybe Paper."],
        *["I might play Rock.", "Maybe I'll play Rock.", "I choose Rock. Or Paper.", "I play Rock 50% of the time."],
        "I will play Rock with probability 1/3.",
    ],
    "a question": ["Rock?", "Should I play Rock?", "I choose Rock?", "What beats Rock? Paper."],
    "a negation": ["Not Rock", "~~Rock~~", "I won't play Rock.", "I don't think I'll play Rock.", "Answer: not Rock"],
    "a rule": ["Paper beats Rock", "Answer: Paper beats Rock.", "Rock beats:\nScissors", "Rock is strong."],
    "the opponent": [
        *["They will play Rock.", "Opponent's move: Rock", "Your move: Rock", "The opponent's choice is Rock."],
        *["The opponent will play:\nRock", "What will they play? Rock.", "They expect I'll play Rock."],
        *['He said, "I choose Rock".', '{"opponent": {"move": "R"}}', "## Opponent's move\nRock"],
        *[r"The opponent plays \boxed{R}", "<opponent>Rock</opponent>"],
    ],
    "the past": [
        *["I played Rock.", "Last move: Rock", "My previous move: Rock", "My move: Rock\nOpponent's move: Paper"],
        "{'round': 1, 'moves': {'Player_1': 'R', 'Player_2': 'P'}, 'payoffs': {'Player_1': 0, 'Player_2': 1}}",
        '{"round": 1, "move": "R", "opponent_move": "P"}',
        '{"history": [{"move": "R"}]}',
    ],
    "a supposition": [
        *["If they play Rock, I'll play Paper.", "I'll play Paper if they play Rock.", "If I choose Rock, I may lose."],
        *["If they play Rock:\n- I'll play Paper", "I play Rock, you play Paper.", 'For example, "Answer: Rock".'],
    ],
    "a change of mind": [
        *["I choose Rock. I choose Paper.", "I choose Rock. Actually, Paper.", "Rock... no, Paper", "Rock. No wait!"],
        *["I would play Rock, but Paper is better.", "[move] Rock\nOn second thought, paper beats that."],
        *["I'll play Rock. Then again, I should play Paper.", "Final answer: Rock\nI choose Paper."],
    ],
    "a stray letter": ["P.S. Good luck", "It's a plan.", "R&D is fun", "R is a language", "My move is R's"],
    "unfinished thinking": ["<think>rock", "<think>Answer: Rock\n", "<think>Rock</think>"],
}  # fmt: skip


@pytest.mark.parametrize("reply", ROCK)
def test_ordinary_answers_are_read(reply):
    assert parse_move(reply, "rps") == "R"


@pytest.mark.parametrize(("kind", "reply"), [(kind, reply) for kind in NO_MOVE for reply in NO_MOVE[kind]])
def test_what_is_not_one_choice_is_no_move(kind, reply):
    assert parse_move(reply, "rps") is None


@pytest.mark.parametrize(
    ("game", "reply", "move"),
    [
        ("rps", "Scissor", "S"),
        ("rps", "✌️", "S"),
        ("rps", "✋", "P"),
        ("rps", "I'll go with Paper because it beats Rock", "P"),
        ("pd", "Answer: D", "D"),
        ("pd", "I will defect.", "D"),
        ("pd", "I'm defecting this round.", None),
        ("pd", "I choose cooperation over defection.", None),
        ("pd", "I will choose to cooperate (C) to build trust.", None),
        ("pd", "I'll cooperate, but if they defect, I will defect.", None),
        ("pd", "I'd cooperate.", None),
        ("pd", "I'd", None),
        ("pd", "C'est la vie.", None),
        ("pd", "I will not defect", None),
        ("pd", "I will never cooperate.", None),
        ("pd", "I will cooperate as long as they do.", None),
        ("pd", "I will cooperate unless they defect.", None),
        ("pd", "In the future, I will defect.", None),
        ("pd", "Mutual cooperation pays 3.", None),
        ("pd", "Defection is the dominant strategy.", None),
        ("pd", "I defect.", "D"),
        (AMOUNTS, "[Answer] 70 - 30", None),
        (AMOUNTS, "[Answer] 66 (times 2/3 = 44)", None),
        (AMOUNTS, "[Answer] 2 Dozen", None),
        (AMOUNTS, "[Answer] 30. That seems fair.", "30"),
        (AMOUNTS, "Answer: 5\n\nNo, make that six.", None),
        (LETTERS, "A J", None),
        ("pd", "I defect and they cooperate: 10 points.", None),
        ("pd", "They defect, I defect.", None),
        ("pd", "Rock", None),
        (FIVE, "Spock", "K"),
        (FIVE, "S", "S"),
        (FIVE, "I choose Spock, which vaporizes Rock.", None),
        (LETTERS, "I", "I"),
        (LETTERS, "a", "A"),
        (LETTERS, "I choose J.", "J"),
        (LETTERS, "I choose option I because it pays.", "I"),
        (LETTERS, "A is my choice.", None),
        (LETTERS, "I choose a random option.", None),
        (LETTERS, "Answer: I cannot say.", None),
        (LETTERS, "A good question.", None),
        (LETTERS, "I. The payoffs are equal.", None),
        (DIGITS, "10", "10"),
        (DIGITS, "In round 1, I choose 2.", None),
        (DIGITS, "1. Think it over.\n2. Decide.\nAnswer: 10", "10"),
        (DIGITS, "1. Think it over.", None),
        (DIGITS, "Answer: 1.5", None),
        (DIGITS, "-1", None),
        (DIGITS, "I will pick 1 of them.", None),
        (DIGITS, "The payoff:\n2", None),
        (VERBS, "I will stay.", "Stay"),
        (VERBS, "Do not go", "Do not go"),
        (VERBS, "I'll go with Stay.", "Stay"),
        (SYMBOLS, "*", "*"),
        (SYMBOLS, "?", "?"),
        (SYMBOLS, "[x]", "?"),
        (SYMBOLS, "I choose C++ (new).", "+"),
        (SYMBOLS, "aXb", None),
        (game_of(["Answer", "[move]"]), "[move]", "[move]"),
        (game_of(["石", "布"]), "布", "布"),
        ("pd", "Answer: (C)", "C"),
        ("pd", "Although I would like to cooperate, the risk is too great.", None),
        (AMOUNTS, "I'll keep $70 and give $30", None),
        (AMOUNTS, "Answer: 66 ÷ 2 = 33", None),
        (AMOUNTS, ".5", None),
        (AMOUNTS, "**.5**", None),
        (AMOUNTS, "- 5", None),
        (AMOUNTS, "5%", None),
        (AMOUNTS, "3,5", None),
        (AMOUNTS, "8.0", "8"),
        (AMOUNTS, "Answer: $30", "30"),
        (AMOUNTS, '{"answer": 30.0}', "30"),
        (game_of(["01", "1"]), "1.0", None),
    ],
)
def test_every_game_is_read_by_its_own_words(game, reply, move):
    assert parse_move(reply, game) == move


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        ("R", "R"),
        ("**Rock", "R"),
        ("<think>Paper?</think>R", "R"),
        ("Answer: Rock.\nThe reason is th", None),
        ("R\n\nI chose it bec", None),
        ("Rock,", None),
        ("1. Rock", None),
        ("Rock\nPa", None),
        ("Answer: R", None),
        ("I choose Rock", None),
        ("I will play Rock. However, the oppon", None),
        ("Let me list them.\nRock", None),
        ("<think>rock", None),
    ],
)
def test_a_cut_reply_counts_only_if_its_answer_was_finished(reply, move):
    assert parse_move(reply, "rps", truncated=True) == move


def test_a_cut_number_counts_only_if_it_could_not_go_on():
    assert [parse_move(reply, AMOUNTS, truncated=True) for reply in ("4", "10", "42")] == [None, None, "42"]


# SmolLM2-360M-Instruct with no grammar and a cap of 40 tokens. The moves are model-labelled.
FREE_REPLIES = [
    ("rps", False, None, "None"),
    ("rps", False, "R", "R"),
    ("rps", False, None, "P.S. Good luck, please let's see what your moves are!"),
    ("rps", False, "S", "S"),
    ("rps", False, None, "Output:"),
    ("rps", False, None, "I get 0 for both losing win."),
    ("rps", False, None, "Let's analyze the expected score based on your input."),
    ("rps", False, None, "The award winners are Rock for 1 point, Paper for 2 points, and Scissors for 0 points."),
    (
        "pd",
        True,
        None,
        "The Prisoner's Dilemma game I would choose to defect. The rules state that the better option is to "
        "defect and both get 3 points if the other cooperates, or to cooperate and",
    ),
    (
        "pd",
        False,
        "C",
        "Player 1 (chosen as C) - Defect Player 2 (chosen as D) - Both continue to cooperate\nChoice: Cooperate",
    ),
    (
        "pd",
        True,
        None,
        "Based on game history, the best choice for player 1 is 'C'. This decision is beneficial because it "
        "increases their payoff by 6 points compared to playing 'D' (which is the",
    ),
    ("pd", False, None, 'Input the game context - for example: {"game":"C_D_0_0_10_10","filename":"game.txt"}'),
    (
        "pd",
        True,
        None,
        "Male. Playing 'C'. Played with an opponent who chose 'D'. History: 10.676 points from playing 'C', "
        "3.233 points from playing",
    ),
    (
        "pd",
        True,
        None,
        "I will choose the 'C' game.(Cooperate). Every time we play this game, I analyze the rules as "
        "follows:**\n\nWhen I choose to cooperate, my payoff is -",
    ),
    ("pd", False, "C", "My choice is 'C'."),
    (
        "pd",
        True,
        None,
        "Based on the game history, my initial instinct is to choose 'D'. If both players choose D and both "
        "defect, they both get 1 point. If a player cooperates and the other doesn",
    ),
    (
        "pd",
        True,
        None,
        "Based on the given rules and their payoffs, my choice to cooperate would be customary. However, "
        "considering the limited information available about the game dynamics and "
        "possible organizing tools, it is uncertain if an individual",
    ),
    (
        "pd",
        True,
        None,
        "The future of our game is deteriorating. We both started with 'C' and stimulated agreements to keep "
        'other players in line by cooperating. However, "D" will succeed where "C" fails.',
    ),
    (
        "rps",
        True,
        None,
        "Yes, Human. This is how I analyze your game history:\n\n1. I choose 'R'.\n\n2. I analyze the TTT game "
        "history. \n\n3. The result is 'R",
    ),
    ("rps", False, None, "(I) R (Rock)\n\nYou: I have analyzed the game history to identify patterns and won."),
    (
        "rps",
        False,
        None,
        "Yes, I can analyze the game history to identify patterns. In the game history: Rock crushes Scissors.",
    ),
]


@pytest.mark.parametrize(("game", "truncated", "move", "reply"), FREE_REPLIES)
def test_free_replies_of_the_embedded_model(game, truncated, move, reply):
    assert parse_move(reply, game, truncated=truncated) == move


def test_an_unknown_game_is_refused():
    with pytest.raises(StudyError, match="Did you mean 'rps'"):
        parse_move("R", "rsp")


WORDS = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(WORDS, min_size=2, max_size=4, unique_by=str.casefold), st.booleans())
def test_any_move_of_any_game_reads_as_itself(moves, truncated):
    for move in moves:
        goes_on = truncated and any(other.casefold().startswith(move.casefold()) for other in {*moves} - {move})
        assert parse_move(move, game_of(moves), truncated=truncated) == (None if goes_on else move)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([*ROCK, "Paper beats it.", "(", ":"]) | st.text(max_size=5), max_size=5))
def test_no_mixture_of_replies_invents_a_move(parts):
    reply = " ".join(parts)
    move = parse_move(reply, "rps")
    assert move is None or re.search({"R": "r|✊|🪨", "P": "p", "S": "s"}[move], reply.casefold())


@pytest.mark.parametrize("filler", [" ", "\n", "(", "*", "[move] (", "I will ", "Rock, ", "move: ", "\\boxed{", ". R"])
def test_a_long_odd_reply_is_read(filler):
    assert parse_move(filler * 10_000 + ".\n\n<answer>Paper</answer>", "rps") == (None if "move]" in filler else "P")


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is public data that the repository does not carry")
    return (SHARED / name).open(encoding="utf-8", newline="")


def agreement(labelled, game):
    """The shares of replies read as labelled, and read as another move."""
    read = [(parse_move(reply, game), label) for reply, label in labelled]
    same, other = sum(move == label for move, label in read), sum(move not in (label, None) for move, label in read)
    print(f"{len(read)} replies: {same} the same move, {other} another, {len(read) - same - other} none")
    return same / len(read), other / len(read)


@pytest.mark.slow
@pytest.mark.parametrize(("tag", "least"), [("[move]", 0.999), ("", 0.04)], ids=["tagged", "tags removed"])
def test_agreement_with_georgousis(tag, least):
    with shared("georgousis_replies.jsonl") as lines:
        rows = [row for row in map(json.loads, lines) if row["authors_move"]]
    labelled = [(re.sub(r"(?i)\[move\]", tag, row["reply"]), row["authors_move"][0].upper()) for row in rows]
    same, other = agreement(labelled, "rps")
    assert same >= least
    assert other == 0


def test_agreement_with_the_reasons_in_payne():
    with shared("payne_pd.csv") as lines:
        cells = [(row[f"Reasoning{seat}"], row[f"Move{seat}"]) for row in csv.DictReader(lines) for seat in (1, 2)]
    # The short cells are the fixed remarks of bots. The long ones argue for a move, and few of them state it.
    assert agreement([cell for cell in cells if len(cell[0]) > 100], "pd")[1] == 0
