"""Numbers as people read them. Each function takes numbers or whole columns."""

from typing import Any

import numpy as np
import pandas as pd


def percent(share: Any, low: Any = None, high: Any = None) -> Any:
    """A share as "54%", or with its interval from `low` to `high` as "54% (40–68)"."""

    def text(share: float, low: float, high: float) -> str:
        places = _places(low, high)
        interval = f" ({100 * low:.{places}f}–{100 * high:.{places}f})" if _known(low, high) else ""
        rounded = f"{100 * share:.{places}f}"
        if 0 < share < 1 and float(rounded) in (0, 100):  # nearly always is not always
            rounded = "<1" if share < 0.5 else ">99"
        return f"{rounded}%{interval}"

    return cell_by_cell(text, share, low, high)


def points(difference: Any, low: Any = None, high: Any = None) -> Any:
    """A difference of shares in points, as "+12", or with its interval from `low` to `high` as "+12 (-3 to +25)"."""

    def text(difference: float, low: float, high: float) -> str:
        def signed(value: float) -> str:
            rounded = f"{100 * value:+.{_places(low, high)}f}"
            return rounded if float(rounded) else rounded[1:]

        return signed(difference) + (f" ({signed(low)} to {signed(high)})" if _known(low, high) else "")

    return cell_by_cell(text, difference, low, high)


def amount(value: Any, low: Any = None, high: Any = None, *, sign: str = "") -> Any:
    """An amount in its own units, as "42.5 (38.1 to 46.9)", to the places that its interval calls for."""

    def text(value: float, low: float, high: float) -> str:
        if not (_known(low, high) and 0 < high - low < np.inf):
            return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
        places = max(1 - int(np.floor(np.log10((high - low) / 5))), 0)
        centre, least, most = (f"{number:{sign}z,.{places}f}" for number in (value, low, high))
        return f"{centre} ({least} to {most})"

    return cell_by_cell(text, value, low, high)


def p_value(p: Any) -> Any:
    """A p-value as "0.049" or "<0.001"."""
    return cell_by_cell(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}", p)


def mean(value: Any, low: Any = None, high: Any = None) -> Any:
    """A mean payoff as "0.25", or with its interval as "0.25 (0.10 to 0.40)"."""

    def text(value: float, low: float, high: float) -> str:
        return f"{value:z.2f}" + (f" ({low:z.2f} to {high:z.2f})" if _known(low, high) else "")

    return cell_by_cell(text, value, low, high)


def _known(low: float, high: float) -> bool:
    return pd.notna(low) and pd.notna(high)


def _places(low: float, high: float) -> int:
    """A decimal place for a narrow interval, which whole numbers could show as no uncertainty at all."""
    return int(_known(low, high) and 0 < high - low < 0.015)


def cell_by_cell(text: Any, *columns: Any) -> Any:
    cells = np.frompyfunc(lambda *row: "n/a" if pd.isna(row[0]) else text(*row), len(columns), 1)
    return cells(*columns)
