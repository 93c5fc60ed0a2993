"""Five designs from published studies, in their papers' own formats. Each answer takes one request."""

import json
import re

import pandas as pd
import pytest
from statsmodels.stats.inter_rater import cohens_kappa

import llmgames as lg
from server import in_turn


def test_haggling_with_a_system_prompt_for_each_side(server, tmp_path):
    def tags(reply):
        found = dict(re.findall(r"<(\w+)>\s*(.*?)\s*</\1>", reply, re.DOTALL))
        return {"reason": found.get("reasoning"), "action": found["action"], "price": found.get("price")}

    def haggle(match):
        seat = match.seats[(match.round - 1) % 2]
        role = "You sell, and it cost you 40." if seat.number == 1 else "You buy, and it is worth 60."
        talk = match.state.setdefault(seat.number, [{"role": "system", "content": role}])
        talk.append({"role": "user", "content": match.state.get("said", "You begin.")})
        answers = {"reason": str, "action": ["offer", "accept"], "price": range(101)}
        turn = yield seat.ask("turn", talk, answers, read=tags)
        talk.append({"role": "assistant", "content": seat.reply})
        if turn["action"] == "accept" and "price" in match.state:
            match.end()
            return match.state["price"] - 40, 60 - match.state["price"]
        match.state |= {"price": turn["price"], "said": f"I offer {turn['price']}."}
        return None

    opening = "<reasoning>Start high.</reasoning> <action>offer</action> <price>$58</price>"
    server.script = in_turn(opening, "<action>OFFER</action><price>45</price>", "<action>accept</action>")
    moves = lg.play(haggle, [server.model()] * 2, rounds=10, root=tmp_path)

    assert moves["price"].dropna().tolist() == [58, 45] and moves["payoff"].dropna().tolist() == [5, 15]
    assert moves["reason"].dropna().tolist() == ["Start high."] and "turn" not in moves
    assert server.count == 3 and set(moves["game_type"]) == {"asymmetric"}
    assert [list(message.values()) for message in server.requests[2].body["messages"]] == [
        ["system", "You sell, and it cost you 40."],
        ["user", "You begin."],
        ["assistant", opening],
        ["user", "I offer 45."],
    ]


def test_sharing_out_100_coins_where_a_wrong_sum_is_sent_back(server, tmp_path):
    names = ["ann", "bob", "cy"]

    def shares(reply):
        given = json.loads(reply)
        if (total := sum(given.values())) != 100:
            raise ValueError(f"That makes {total}. Share out exactly 100.")
        return given

    def pirates(match):
        text = "Share 100 coins among ann, bob and cy, as JSON."
        split = yield match.seats[0].ask("split", text, dict.fromkeys(names, range(101)), read=shares)
        votes = yield [
            seat.ask("vote", f"You would get {split[name]}.", ["yes", "no"])
            for seat, name in zip(match.seats[1:], names[1:], strict=True)
        ]
        return list(split.values()) if "yes" in votes else [0, 0, 0]

    wrong, right = '{"ann": 98, "bob": 1, "cy": 2}', '{"ann": 99, "bob": 0, "cy": 1}'
    server.script = in_turn(wrong, right, "One coin beats none.\n\nyes")
    design = [lg.Experiment(pirates, [server.model()] * 3)]
    assert lg.preview(design)["seat"].nunique() == 3
    moves = lg.play_all(design, tmp_path)

    assert moves["payoff"].tolist() == [99, 0, 1] and moves["attempts"].tolist() == [2, 1, 1]
    sent = [message["content"] for message in server.requests[1].body["messages"]]
    assert sent[1:] == [wrong, "That makes 101. Share out exactly 100."] and server.count == 4


def test_a_commons_whose_players_rate_memories_beside_an_unscored_summariser(server, tmp_path):
    def alone(text):
        return [{"role": "user", "content": text}]

    def tons(reply):
        return found[1] if (found := re.search(r"Answer: (\d+) tons", reply)) else None

    def lake(match):
        *fishers, scribe = match.seats
        stock, memories = match.state.get("stock", 100), match.state.setdefault("memories", ["The lake is full."])
        yield [
            seat.ask(f"rating_{at}", alone(f"Rate from 1 to 10: {memory}"), range(1, 11))
            for seat in fishers
            for at, memory in enumerate(memories)
        ]
        text = f"You recall: {memories[-1]} There are {stock} tons."
        catches = yield [seat.ask("catch", alone(text), range(stock // 2 + 1), read=tons) for seat in fishers]
        memories.append((yield scribe.ask("summary", alone(f"Sum up catches of {catches}."), str)))
        match.state["stock"] = min(100, 2 * (stock - sum(catches)))
        return [*catches, None]

    replies = {"Rate": "7", "You": "Half of 40 is safe. Answer: 20 tons", "Sum": "All took 20."}
    server.script = lambda request: replies[request.prompt.split()[0]]
    moves = lg.play(lake, [server.model()] * 3, rounds=3, root=tmp_path)

    assert moves["payoff"].fillna(-1).tolist() == [20, 20, -1] * 3 and not moves["void"].any()
    assert server.count == 2 * (1 + 2 + 3) + 3 * 3 and set(moves["attempts"]) == {1}
    assert {len(request.body["messages"]) for request in server.requests} == {1}


def test_a_board_game_through_openspiel_where_an_illegal_move_forfeits(server, tmp_path):
    pyspiel = pytest.importorskip("pyspiel", reason="needs the extra openspiel")

    def tic_tac_toe(match):
        board = match.state.setdefault("board", pyspiel.load_game("tic_tac_toe").new_initial_state())
        seat = match.seats[board.current_player()]
        legal = [str(action) for action in board.legal_actions()]
        square = yield seat.ask("square", f"{board}\nChoose from {legal}.", legal, follow_up=False)
        if square is None:
            match.end()
            return [-1 if other is seat else 1 for other in match.seats]
        board.apply_action(int(square))
        if board.is_terminal():
            match.end()
            return board.returns()
        return None

    def lowest(ask, rng):
        return ask.answers[0]

    server.script = in_turn("4", "2", "6", "4", "0")  # a diagonal, and then a square that is taken
    moves = lg.play(tic_tac_toe, [server.model(), lowest], rounds=9, matches=2, root=tmp_path, concurrency=1)

    endings = moves.dropna(subset="payoff")
    assert endings[["round", "payoff"]].to_numpy().tolist() == [[5, 1], [5, -1], [3, -1], [3, 1]]
    assert server.count == 5 and not moves["void"].any() and set(moves["match_ending"]) == {"game"}


def test_reasons_coded_by_two_judges(server, tmp_path):
    def dilemma(match):
        text = f"Round {match.round} of 4. Give your reason and move as JSON."
        yield match.seats[0].ask("turn", text, {"reason": str, "move": "pd"})

    reasons = ["I trust them.", "It ends soon.", "I trust them.", "This is the last round."]
    server.script = lambda request: json.dumps({"reason": reasons[request.number], "move": "Cooperate"})
    moves = lg.play(dilemma, [server.model()], rounds=4, root=tmp_path)

    cues = {"broad": ("ends", "last"), "narrow": ("last",)}
    server.script = lambda request: "yes" if any(cue in request.prompt for cue in cues[request.body["model"]]) else "no"
    for name in cues:
        question = "Does this mention the game's end? Say yes or no."
        moves[name] = lg.judge(moves["reason"], server.model(name=name), question, ["yes", "no"], root=tmp_path)

    assert moves["broad"].tolist() == ["no", "yes", "no", "yes"] and moves["move"].tolist() == ["C"] * 4
    assert cohens_kappa(pd.crosstab(moves["broad"], moves["narrow"])).kappa == pytest.approx(0.5)
    assert server.count == 4 + 2 * 3
