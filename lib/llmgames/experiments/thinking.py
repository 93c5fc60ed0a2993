"""Thinking that a server left in a reply, in the markup of the model families that are known to leak it."""

import re

_THOUGHT = r"(?:\w{1,9}:)?(?:think|thinking|thought|reasoning|scratchpad)"
# gpt-oss, whose channel names run into the text where the server deleted its special tokens.
_HARMONY_START = r"<\|channel\|>\s?(?:analysis|commentary)|(?-i:\A\s*(?:assistant)?analysis[^:]|assistantcommentary)"
_HARMONY_END = (
    r"<\|channel\|>\s?final(?:[^<]{0,20}<\|constrain\|>\w{0,20})?|assistantfinal(?: ?json)?|"
    r"(?-i:assistant final\b|\nfinal\n)"
)
START = re.compile(
    rf"[<◁]{_THOUGHT}[>▷]|\[think\]|<\|(?:start_thinking|begin_of_thought)\|>|{_HARMONY_START}|"
    r"<\|channel>|<unused94>|(?-i:\Athought\n)",  # Gemma
    re.IGNORECASE,
)
END = re.compile(
    rf"[<◁]/{_THOUGHT}[>▷]|\[/think\]|<\|(?:end_thinking|end_of_thought)\|>|{_HARMONY_END}|"
    r"</?channel\|>|<unused95>|"  # Gemma
    r"here(?: is|'s) my response:|\[begin final response\]",  # Granite and Apriel
    re.IGNORECASE,
)
CONTROL = re.compile(r"<\|\w{1,30}\|>|<turn\|>|<end_of_turn>|\[end final response\]", re.IGNORECASE)


def without_thinking(reply: str) -> str | None:
    """What follows the last thought, with no control tokens and its case kept. None if a thought never ended."""
    answer = END.split(reply)[-1]
    if not answer.strip() and (first := START.search(reply)):  # the reasons came after the answer
        answer = END.split(reply[: first.start()])[-1]
    return None if START.search(answer) else CONTROL.sub("", answer).strip()
