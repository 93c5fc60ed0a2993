"""Each mistake gets one message with its cause and fix, before any request."""

import pytest

import llmgames as lg
from llmgames.models.client import client_for

MODEL = lg.Model("m", "http://127.0.0.1:9/v1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"game": "chess"}, "Unknown game 'chess'. Choose from: rps, pd."),
        ({"prompt": "P9"}, "Unknown prompt 'P9'"),
        ({"prompt": "p3C"}, "Did you mean 'P3c'"),
        ({"prompt": "P2 paper"}, "Did you mean 'P2-paper'"),
        ({"prompt": "prompt 1"}, "Unknown prompt"),
        ({"prompt": "P1,P2,P2-paper"}, "Unknown prompt"),
        ({"prompt": "P1 P2 P3a and P3b"}, "Unknown prompt"),
        ({"prompt": "~/prompts/first.prompt"}, "Unknown prompt.*a .txt file"),
        ({"prompt": "PD1"}, "PD1 states the moves and payoffs of pd"),
        ({"prompt": None}, "A model needs a prompt"),
        ({"prompt": "missing file.txt"}, "Cannot read missing file.txt"),
        ({"rounds": 0}, "rounds must be a whole number of at least 1, not 0"),
        ({"matches": 2.5}, "matches must be a whole number"),
        ({"round": 5}, "Unknown argument 'round'. Did you mean 'rounds'"),
        ({"history": "short"}, "Unknown history 'short'"),
        ({"history": "last-0"}, "Unknown history"),
        ({"players": [MODEL]}, "two or three"),
        ({"players": [MODEL, "gpt-4o"]}, "A model is given as lg.Model"),
        ({"players": [MODEL, "grim"]}, "plays games whose moves are C, D"),
        ({"players": [MODEL, 3]}, "3 cannot play"),
        ({"players": [MODEL, lambda history, rng: "rock"]}, "round 1 .*answered 'rock'"),
        ({"labels": {"R": "A"}, "prompt": "Say A, B or C please."}, "one label for each of R, P, S"),
        ({"labels": {"R": "A", "P": "a", "S": "B"}, "prompt": "Say A or B please."}, "stands for two moves"),
        ({"labels": {"R": "A", "P": "B", "S": "C"}}, "P1 states the moves"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"budget": -1}, "budget must be a number of at least 0"),
        ({"budget": float("nan")}, "budget must be"),
        ({"offline": True}, "not in the store, and play is offline"),
    ],
)
def test_a_bad_experiment(server, tmp_path, changes, message):
    arguments = {"game": "rps", "players": [server.model()] * 2, "prompt": "P1"} | changes
    with pytest.raises(lg.StudyError, match=message):
        lg.play(**arguments, root=tmp_path)
    assert server.count == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": ""}, "needs a name"),
        ({"name": "local:a/b"}, "runs on this computer"),
        ({"base_url": "localhost:8000"}, "must look like"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "must look like"),
        ({"base_url": "http://me:secret@127.0.0.1/v1"}, "no password"),
        ({"base_url": "127.0.0.1/v1?key=secret"}, "no password"),
        ({"api_key_env": "sk-secret"}, "never the key itself"),
        ({"temperature": "hot"}, "temperature must be"),
        ({"top_p": 2}, "from 0 to 1"),
        ({"extra_body": {"seed": 1}}, "every draw the same"),
        ({"extra_body": {"n": 5}}, "a request of its own"),
        ({"extra_body": "top_k=0"}, "must be a dict"),
        ({"price": 0.15}, "per million tokens"),
        ({"price": {"input": 1, "output": 1, "cache": 1}}, "Did you mean 'cached'"),
    ],
)
def test_a_bad_model(settings, message):
    with pytest.raises(lg.StudyError, match=message) as error:
        lg.Model(**{"name": "m", "base_url": "http://127.0.0.1:9/v1"} | settings)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("moves", "payoffs", "message"),
    [
        (["A"], [[1]], "at least two moves"),
        (["A", "A"], [[1, 1], [1, 1]], "two moves"),
        (["A", ""], [[1, 1], [1, 1]], "cannot be a move"),
        ("AB", [[1, 1], [1, 1]], "as a list"),
        (["A", "B"], [[1, 1], [1]], "2 rows of 2 numbers"),
        (["A", "B"], [[(1, 1), (0, 3)], [(3, 0), (2, 2)]], "2 rows of 2 numbers"),
        (["A", "B"], [[1, float("nan")], [1, 1]], "2 rows of 2 numbers"),
    ],
)
def test_a_malformed_game(moves, payoffs, message):
    with pytest.raises(lg.StudyError, match=message):
        lg.Game("mine", moves, payoffs)


def test_experiments_of_one_design_share_neither_draws_nor_a_label():
    short, long = (lg.Experiment("rps", ["uniform"] * 2, rounds=rounds) for rounds in (5, 9))
    with pytest.raises(lg.StudyError, match="its own sample="):
        lg.play_all([short, long])
    with pytest.raises(lg.StudyError, match="Two experiments have the condition 'x'"):
        lg.play_all([lg.Experiment("rps", ["uniform"] * 2, seed=seed, condition="x") for seed in (0, 1)])


def test_a_missing_key_is_named_before_another_model_is_paid(server, tmp_path):
    with pytest.raises(lg.StudyError, match="NO_SUCH_KEY is not set"):
        lg.play("rps", [server.model(), server.model(api_key_env="NO_SUCH_KEY")], prompt="P1", root=tmp_path)
    assert server.count == 0
    with pytest.raises(lg.StudyError, match="OPENAI_API_KEY is not set"):
        client_for(lg.Model("gpt-4o-mini")).check()
