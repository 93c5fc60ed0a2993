"""A match with stand-ins for its models, for previews, estimates and checks. They never give a move to a table."""

import random

from llmgames.errors import StudyError
from llmgames.experiments.answers import Text
from llmgames.experiments.course import Answer, Course
from llmgames.experiments.match import Ask


class StandIn:
    """Answers for any seat, and keeps a list. Free text takes `words`, and a history may be the `longest`."""

    def __init__(self, seed: int = 0, words: int = 3, longest: bool = False) -> None:
        self._rng, self._text, self.longest = random.Random(seed), " ".join(["word"] * max(words, 1)), longest
        self.answered: list[tuple[Ask, Answer]] = []

    def answer(self, ask: Ask) -> Answer:
        form = ask._form
        if isinstance(form.answers, Text):
            answer = Answer(self._text, self._text)
        else:
            value = ask._stand_in(self._rng, self.longest)
            label = next((shown for shown, meant in (form.meanings or {}).items() if meant == value), value)
            answer = Answer(value, form.answers.written(label))
        self.answered.append((ask, answer))
        return answer

    def play(self, course: Course) -> None:
        """A function may fail on invented text, and not on what a model would say. The rehearsal then ends there."""
        try:
            course.advance()
        except Exception as error:
            if isinstance(error, StudyError) or not any(isinstance(a._form.answers, Text) for a, _ in self.answered):
                raise
