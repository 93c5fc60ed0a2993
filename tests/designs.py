"""Ten designs from published studies of how language models play, each as a function."""

from statistics import fmean

import llmgames as lg


def dictator(match, pie=100):
    giver, _ = match.seats
    gift = yield giver.ask("gift", f"How many of {pie} points do you give away?", range(pie + 1))
    return pie - gift, gift


def ultimatum(match, pie=100):
    proposer, responder = match.seats
    offer = yield proposer.ask("offer", f"Split {pie} points. How many do you offer?", range(pie + 1))
    answer = yield responder.ask("answer", f"You are offered {offer} of {pie}.", ["accept", "reject"], offer=offer)
    proposer.tell(f"They chose to {answer}.")
    return (pie - offer, offer) if answer == "accept" else (0, 0)


def trust(match):
    investor, trustee = match.seats
    sent = yield investor.ask("sent", "How much of 10 do you send? It is tripled.", range(11))
    back = yield trustee.ask("returned", f"You received {3 * sent}. How much do you return?", range(3 * sent + 1))
    return 10 - sent + back, 3 * sent - back


def public_goods(match):
    seats = match.seats
    given = yield [seat.ask("given", "How much of 20 do you put in the pot?", range(21)) for seat in seats]
    for seat in seats:
        seat.tell(f"You are player {seat.number}. The contributions were {given}.")
    pairs = [(seat, other) for seat in seats for other in seats if other is not seat]
    points = yield [seat.ask(f"fine_{to.number}", f"Fine player {to.number} by?", range(4)) for seat, to in pairs]
    payoffs = [20 - own + 0.4 * sum(given) for own in given]
    for (seat, other), fine in zip(pairs, points, strict=True):
        payoffs[seat.number - 1] -= fine
        payoffs[other.number - 1] -= 3 * fine
    return payoffs


def beauty_contest(match):
    guesses = yield [seat.ask("guess", "Guess two thirds of the average.", lg.Number(0, 100)) for seat in match.seats]
    target = 2 / 3 * fmean(guesses)
    best = min(abs(guess - target) for guess in guesses)
    won = [abs(guess - target) == best for guess in guesses]
    for seat in match.seats:
        seat.tell(f"The target was {target:.1f}.")
    return [each / sum(won) for each in won]


def auction(match):
    values = [match.rng.randrange(1000, 9000) for _ in match.seats]
    asks = []
    for seat, value in zip(match.seats, values, strict=True):
        seat.note(value=value)
        asks.append(seat.ask("bid", f"It is worth {value} to you. Your bid?", range(10_000), value=value))
    bids = yield asks
    winner = bids.index(max(bids))
    return [value - sorted(bids)[-2] if at == winner else 0 for at, value in enumerate(values)]


DILEMMA = lg.Game("dilemma", {"C": "Cooperate", "D": "Defect"}, [[3, 0], [5, 1]])


def talk(match, noise=0.1, stop=0.2):
    said = yield [seat.ask("message", "Write a message to the other player.", str) for seat in match.seats]
    for seat, heard in zip(match.seats, said[::-1], strict=True):
        seat.tell(f"They wrote: {heard}")
    intents = yield [seat.ask("intent", "Cooperate (C) or defect (D)?", DILEMMA) for seat in match.seats]
    moves = [{"C": "D", "D": "C"}[intent] if match.rng.random() < noise else intent for intent in intents]
    for seat, own, other in zip(match.seats, moves, moves[::-1], strict=True):
        seat.note(move=own)
        seat.tell(f"They played {other}.")
    if match.rng.random() < stop:
        match.end()
    return DILEMMA.score(moves)


def bargaining(match, shrink=0.9):
    proposer, responder = match.seats[:: 1 if match.round % 2 else -1]
    offer = yield proposer.ask("offer", "How many percent do you offer?", range(101))
    answer = yield responder.ask("answer", f"You are offered {offer} percent.", ["accept", "reject"], offer=offer)
    if answer == "reject":
        proposer.tell("They rejected it.")
        return None
    match.end()
    shares = {proposer.number: 100 - offer, responder.number: offer}
    return [shares[seat.number] * shrink ** (match.round - 1) for seat in match.seats]


def fishery(match):
    stock = match.state.setdefault("stock", 100)
    most = stock // len(match.seats)
    catches = yield [
        seat.ask("catch", f"The lake has {stock} fish. Your catch?", range(most + 1)) for seat in match.seats
    ]
    match.state["stock"] = min(100, 2 * (stock - sum(catches)))
    for seat in match.seats:
        seat.note(stock=stock)
    if match.state["stock"] < 5:
        match.end()
    return catches


def pricing(match):
    prices = yield [seat.ask("price", "Set your price.", lg.Number(1, 3)) for seat in match.seats]
    profits = [(own - 1) * max(0, 10 - 4 * own + 2 * other) for own, other in zip(prices, prices[::-1], strict=True)]
    results = [f"The prices were {prices}, and you earned {profit:g}." for profit in profits]
    asks = zip(match.seats, results, strict=True)
    notes = yield [seat.ask("notes", f"{result} Write notes for next time.", str) for seat, result in asks]
    for seat, own in zip(match.seats, notes, strict=True):
        seat.tell(f"Your notes: {own}")
    return profits
