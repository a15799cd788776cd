"""The last number of a text, as a person reads it."""

import re
from collections import deque
from fractions import Fraction

from sparring.checks.whole_text import plain_marks

_GROUP_MARK = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\xa0\u2009\u202f\u2019'_])(?=\d{3}(?!\d))")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_NUMBER = re.compile(
    r"""(?P<minus> (?<![^\W_]|[%)]) - \\?[$€£¥₹*_`]* )?                  # not the hyphen of 5-7
        (?<![A-Za-z\d^]) (?<!\^[{-])                                      # not CO2, or the power of x^2
        (?: (?P<clock> \d+ (?::\d\d)+ | \d{4}-\d\d-\d\d (?!\d) )
          | (?P<whole> \d+ ) [ ] (?P<part> \d / [1-9]\d? ) (?![\d/])       # a mixed number, such as 2 1/2
          | (?P<digits> \d{1,3} (?:,\d{3})+ (?!\d) (?:\.\d+)? | \d{1,3} (?:[ ]\d{3})+ (?!\d) (?:\.\d+)?
              | \d+ / 0*[1-9]\d* | \d+ (?:\.\d+)? (?:[eE][-+]?\d{1,3}(?!\d))? | (?<![\w.]) \.\d+ )
            (?: (?<!,\d) , (?P<decimals> \d{1,2} ) (?![\d\]]|,\d) )?      # a decimal comma, but not a list
            (?P<scale> (?:k|K|M|B|bn | [ ](?i:thousand|million|billion)) (?![A-Za-z]) )?
        )""",
    re.VERBOSE,
)
_SCALES = {"k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "b": 10**9, "bn": 10**9, "billion": 10**9}


def last_number(text: str) -> tuple[Fraction | str, str] | None:
    """Its value and how it was written. A time such as 10:30, or an ISO date, is one number that equals only itself."""
    text = plain_marks(_LATEX_FRACTION.sub(r"\1/\2", _GROUP_MARK.sub(",", text)))
    if not (found := deque(_NUMBER.finditer(text), 1)):
        return None
    number = found[0]
    if number["clock"]:
        return number["clock"].lstrip("0"), number[0]
    digits = re.sub("[, ]", "", number["digits"] or number["whole"])
    if decimals := number["decimals"]:
        digits = f"{digits}.{decimals}" if digits.isdigit() else decimals
    value = Fraction(digits) + Fraction(number["part"] or 0)
    scale = _SCALES.get((number["scale"] or "").strip().lower(), 1)
    return value * scale * (-1 if number["minus"] else 1), number[0]
