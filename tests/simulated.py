"""Simulated players whose truth is known. Play is an array of move codes by match, round and seat; -1 is no move."""

import numpy as np
import pandas as pd

from llmgames import Game
from llmgames.moves import table

RPS = Game("rps", {"R": "Rock", "P": "Paper", "S": "Scissors"}, [[0, 0, 1], [1, 0, 0], [0, 1, 0]])
PD = Game("pd", {"C": "Cooperate", "D": "Defect"}, [[3, 0], [10, 1]])
COLUMNS = ["game", "condition", "match", "round", "seat", "player", "move", "payoff"]  # that every table must have
UNIFORM = (1 / 3, 1 / 3, 1 / 3)
FACTORS = '["order", "wording"]'


def independent(random, matches, rounds, shares=UNIFORM, seats=2):
    return random.choice(len(shares), size=(matches, rounds, seats), p=shares)


def streaky(random, matches, rounds, keep, shares=UNIFORM):
    """Each seat keeps its move with probability `keep`, and otherwise draws afresh."""
    play = independent(random, matches, rounds, shares)
    for now in range(1, rounds):
        play[:, now] = np.where(random.random((matches, 2)) < keep, play[:, now - 1], play[:, now])
    return play


def lockstep(random, matches, rounds, shares=UNIFORM):
    return independent(random, matches, rounds, shares, seats=1).repeat(2, axis=2)


def locked(random, matches, rounds, shares=UNIFORM):
    """Both seats play one move for the whole match."""
    return lockstep(random, matches, 1, shares).repeat(rounds, axis=1)


def cycling(random, matches, rounds, step=0.5):
    """Each seat steps on from R to P to S with probability `step`, and otherwise draws afresh."""
    play = independent(random, matches, rounds)
    for now in range(1, rounds):
        play[:, now] = np.where(random.random((matches, 2)) < step, (play[:, now - 1] + 1) % 3, play[:, now])
    return play


def reacting(random, matches, rounds, react=0.8):
    """Seat 2 beats seat 1's last move with probability `react`."""
    play = independent(random, matches, rounds)
    reacts = random.random((matches, rounds - 1)) < react
    play[:, 1:, 1] = np.where(reacts, (play[:, :-1, 0] + 1) % 3, play[:, 1:, 1])
    return play


def memory_one(random, matches, rounds, cooperate):
    """Dilemma players. `cooperate` holds the chances at first and after CC, CD, DC and DD, for all or for each seat."""
    chances = np.broadcast_to(cooperate, (matches, 2, 5))
    play, state = np.zeros((matches, rounds, 2), int), np.zeros((matches, 2), int)
    for now in range(rounds):
        play[:, now] = random.random((matches, 2)) >= np.take_along_axis(chances, state[..., None], axis=2)[..., 0]
        state = 1 + 2 * play[:, now] + play[:, now, ::-1]
    return play


def crossed(random, chances, matches, rounds, keep=0.0):
    """A table of dilemmas. `chances` of cooperating are by trial, order and wording, and so may `matches` be.

    Each seat keeps its move with probability `keep`, and otherwise draws afresh.
    """
    cell = np.arange(chances.size).repeat(np.broadcast_to(matches, chances.shape).ravel())
    play = (random.random((len(cell), rounds, 2)) >= chances.ravel()[cell, None, None]).astype(int)
    for now in range(1, rounds):
        play[:, now] = np.where(random.random((len(cell), 2)) < keep, play[:, now - 1], play[:, now])
    cell = cell.repeat(2 * rounds)
    trial, order, wording = np.unravel_index(cell, chances.shape)
    return moves_table(play, PD, condition=cell, trial=trial, order=order, wording=wording, factor_names=FACTORS)


def moves_table(play, game=RPS, per_condition=None, **columns):
    """The moves table of `play`. With `per_condition`, every so many matches are a condition of their own."""
    match, number, seat = np.indices(play.shape).reshape(3, -1)
    pays = np.array(game.payoffs or np.full((len(game.moves),) * 2, np.nan), float)
    payoffs = pays[play[..., None], play[..., None, :]].sum(axis=3) - pays[play, play]
    if game.payoffs2:
        payoffs[..., 1] = np.array(game.payoffs2)[play[..., 0], play[..., 1]]
    payoffs[(play < 0).any(axis=2)] = np.nan
    rows = {
        "game": game.name,
        "condition": match // per_condition if per_condition else columns.get("prompt", "test"),
        "match": match + 1,
        "round": number + 1,
        "seat": seat + 1,
        "player": "model",
        "move": pd.Categorical.from_codes(play.ravel(), game.moves),
        "payoff": payoffs.ravel(),
    }
    return table.with_game_columns(pd.DataFrame(rows | columns), game)


def written(*seats, game=RPS, **columns):
    """One match from a string of moves for each seat, with "-" for no move."""
    codes = [[game.moves.index(move) if move != "-" else -1 for move in seat] for seat in seats]
    return moves_table(np.array(codes).T[None], game, **columns)
