"""Collect the holders and years of copyright notices."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_SIGN = r"(?:\([cC]\)|\N{COPYRIGHT SIGN})"
_YEAR = r"(?:19|20)[0-9]{2}"
_YEARS = rf"{_YEAR}(?:\s*[-,\N{{EN DASH}}]\s*(?:{_YEAR}|[0-9]{{2}}\b|[Pp]resent)|-)*"
_NOTICE = re.compile(
    rf"(?m)^[\W_]*(?:dnl |SPDX-FileCopyrightText:\s*(?:Copyright)?|(?:Portions |Modifications )?"
    rf"(?:Copyright|COPYRIGHT):?(?=\s*(?:{_SIGN}|{_YEAR}|[A-Z][a-z]))|{_SIGN}(?=\s*{_YEAR}))"
    rf"\s*{_SIGN}?[\s,]*(?P<years>{_YEARS})?[\s,.:]*{_SIGN}?\s*(?:by )?(?P<holder>.*)$"
)
_AFTER_HOLDER = re.compile(
    r"(?i)\s*(all rights?( reserved|$)|\*/|-->|licensed under|released under|distributed under|see "
    r"|mit licen|spdx-|this (file|source)|use of this|permission is).*"
)
# These belong to the text of a licence, or are blanks that nobody filled in.
_NOT_A_HOLDER = re.compile(
    r"(?i)^free software foundation|[\[<{](yyyy|year|name|full|owner|copyright)|^[\W\d]*$"
    r"|^(notice|holder|owner|license|and |the above|statement|law)|[{}$%]"
)
_ABBREVIATION = re.compile(r"(?i)\b(inc|ltd|co|corp|al|jr|[a-z])\.$")
_LONGEST_HOLDER = 120


@dataclass(frozen=True)
class Copyright:
    """One holder's claim."""

    holder: str
    years: str = ""
    """One year, or the first and the last as in "2019-2024". Many notices have none."""

    def __str__(self) -> str:
        return f"{self.years} {self.holder}".strip()


def copyrights_in(texts: Iterable[str]) -> list[Copyright]:
    """List the holders in the order of their first notices, each with all of their years."""
    holders: dict[str, str] = {}
    years: dict[str, list[str]] = {}
    for text in texts:
        for match in _NOTICE.finditer(text):
            written = _AFTER_HOLDER.sub("", match["holder"])
            trailing = re.search(rf"[\s,]+{_SIGN}?\s*({_YEARS})\W*$", written)
            holder = _tidied(written[: trailing.start()] if trailing else written)
            if _NOT_A_HOLDER.search(holder) or len(holder) > _LONGEST_HOLDER:
                continue
            key = re.sub(r"<.*?>|\W", "", holder.lower())
            holders.setdefault(key, holder)
            stated = match["years"] or (trailing[1] if trailing else "")
            years.setdefault(key, []).extend(_years_in(stated))
    return [Copyright(holder, _span(years[key])) for key, holder in holders.items()]


def _tidied(holder: str) -> str:
    holder = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", holder).split()).strip(" ,;*#/\\\"'|-")
    return holder if _ABBREVIATION.search(holder) else holder.rstrip(". ")


def _years_in(text: str) -> list[str]:
    """List the years, writing out the second of 2019-24."""
    numbers = re.findall(r"[0-9]+", text)
    return [number if len(number) > 2 else numbers[0][:2] + number for number in numbers]


def _span(years: list[str]) -> str:
    if not years:
        return ""
    return min(years) if min(years) == max(years) else f"{min(years)}-{max(years)}"
