"""A figure's fonts: those for letters that Matplotlib's own lacks, and how a PDF embeds them."""

from contextlib import suppress
from typing import Any

from matplotlib import font_manager, ft2font, rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.text import Text

from llmgames.errors import warn

# It draws a box for any letter. Naming it stops Matplotlib from warning of each letter whenever the figure is saved.
BOXES = "Last Resort High-Efficiency"


def save_with_fonts(figure: Figure, fname: Any, **options: Any) -> None:
    """`Figure.savefig`, with TrueType fonts in place of the Type 3 that journals refuse."""
    # PdfPages embeds its fonts when it is closed, under the user's settings, and its pages must agree with them.
    with rc_context({} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def supply_letters(texts: list[Text]) -> None:
    """Give each text the installed fonts that it needs. They stay with the text, whoever draws it later."""
    lacking = {text: letters for text in texts if (letters := _lacking(text))}
    if not lacking:
        return
    missing, families = set().union(*lacking.values()), []
    # The files are searched, since Matplotlib's list does not know of a font that was installed after it was made.
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, path)):
        with suppress(OSError, RuntimeError, NotImplementedError):  # a font that cannot be read, or cannot be scaled
            font = ft2font.FT2Font(path)
            if found := {letter for letter in missing if font.get_char_index(ord(letter))}:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= found
    if missing:
        families += {BOXES} & {*font_manager.get_font_names()}
        warn(
            f"No installed font has {''.join(sorted(missing)[:10])}, so the figure shows boxes. Install one and draw "
            "it again. For Chinese, Japanese and Korean that is Noto Sans CJK: apt install fonts-noto-cjk."
        )
    for text in lacking:
        text.set(fontfamily=[*text.get_fontfamily(), *families], fontweight="normal")  # few have a bold


def _lacking(text: Text) -> set[str]:
    if text.get_text().isascii():
        return set()
    font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    return {letter for letter in text.get_text() if letter.isprintable() and not font.get_char_index(ord(letter))}
