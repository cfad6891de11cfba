"""A schema's `pattern`, from Python's or Rust's dialect to the CLI's: JavaScript's, with `u`.

That one is the strictest: to it even `\\-` is an error, for which the CLI drops the whole schema.
"""

from __future__ import annotations

import re

_ESCAPE = r"\\(?:[pPxuN]\{[^}]*\}|[pP]\w|x\w\w|u\w{4}|U\w{8}|k<\w+>|c[A-Za-z]|\d+|.)"
_MEMBER = rf"{_ESCAPE}|\[:\^?\w+:\]|[^\]\\]"
_GROUP = r"\(\?(?:\#[^)]*\)|P=\w+\)|P?<\w+>|<?[=!]|[A-Za-z-]*[:)])?"
_COUNT = r"(?:[*+?]|\{\d+,?\d*\}|\{,\d*\})[?+]?"

_WORD = r"\p{L}\p{M}\p{N}_"
_POSIX = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7F",
    "blank": r" \t",
    "cntrl": r"\x00-\x1F\x7F",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
# Rust takes a script's name alone.
_SCRIPTS = (
    *("Arabic", "Armenian", "Bengali", "Cyrillic", "Devanagari", "Georgian", "Greek", "Han"),
    *("Hangul", "Hebrew", "Hiragana", "Katakana", "Latin", "Tamil", "Thai"),
)


def for_javascript(pattern: str, *, from_type: bool) -> str:
    """Raises `ValueError` for what has no spelling there.

    A pattern that is not `from_type` is JavaScript's already, and keeps that meaning.
    """
    start = r"\[\^?\]?" if from_type else r"\[\^?"
    tokens = re.compile(rf"{_ESCAPE}|{start}(?:{_MEMBER})*\]|{_GROUP}|{_COUNT}|.", re.DOTALL)
    flags = "".join(re.findall(r"\(\?([A-Za-z]+)[-:)]", pattern))
    wide = from_type and "a" not in flags
    verbose = re.match(r"\(\?[a-z]*x[a-z]*\)", pattern)
    spelt: list[str] = []
    groups = [""]  # for each open group, the `(?i:` that its `(?i)`s have become
    nested, position = False, 0
    while found := tokens.match(pattern, position):
        token, position = found[0], found.end()
        if verbose and token == "#":
            position = f"{pattern}\n".index("\n", position)
        elif (verbose and token.isspace()) or token.startswith("(?#"):
            pass
        elif token.startswith("(?P="):
            spelt.append(rf"\k<{token[4:-1]}>")
        elif token.startswith("(?") and token.endswith(")"):
            opening = _opening(f"{token[:-1]}:", ignored="aux" if verbose else "au")
            groups[-1] += opening
            spelt.append(opening)
        elif token.startswith("("):
            groups.append("")
            spelt.append(_opening(token, ignored="au"))
        elif token == "|":
            spelt += [_closing(groups[-1]), token, groups[-1]]
        elif token == ")" and len(groups) > 1:
            spelt += [_closing(groups.pop()), token]
        elif token in (")", "[", "\\") or (token == "]" and nested):
            raise ValueError(f"an unmatched or nested {token}")
        elif token.startswith("["):
            members = re.findall(rf"{_MEMBER}|\]", token[1:-1], re.DOTALL)
            nested |= "[" in members
            spelt.append(_class(members, wide))
        else:
            spelt.append(_single(token, wide, multiline="m" in flags))
    if len(groups) > 1:
        raise ValueError("an unmatched (")
    return "".join(spelt) + _closing(groups[0])


def _opening(token: str, ignored: str) -> str:
    if token == "(?":
        raise ValueError("an atomic or conditional group")
    if not token.endswith(":"):
        return token.replace("(?P<", "(?<")
    flags = "".join(flag for flag in token[2:-1] if flag not in ignored).rstrip("-")
    for unknown in flags.strip("ims-")[:1]:
        raise ValueError(f"the flag {unknown} where it is")
    return f"(?{flags}:"


def _closing(openings: str) -> str:
    return ")" * openings.count("(")


def _single(token: str, wide: bool, multiline: bool) -> str:
    if token == r"\A":
        return r"(?<![\s\S])" if multiline else "^"
    if token in (r"\Z", r"\z"):
        return r"(?![\s\S])" if multiline else "$"
    if token in (r"\w", r"\W") and wide:
        return f"[{'^' * (token[1] == 'W')}{_WORD}]"
    if token.startswith("\\"):
        return _escape(token)
    if token in ("{", "}", "]"):
        return "\\" + token
    if len(token) > 1 and token.endswith("+"):
        raise ValueError(f"the possessive {token}")
    return token.replace("{,", "{0,")


def _class(members: list[str], wide: bool) -> str:
    is_set = [bool(re.match(r"\\[dDsSwWpP]|\[:", member)) for member in members]
    spelt = []
    for place, member in enumerate(members):
        if member.startswith("[:"):
            if member[2:-2] not in _POSIX:
                raise ValueError(member)
            spelt.append(_POSIX[member[2:-2]])
        elif member == r"\w" and wide:
            spelt.append(_WORD)
        elif member in ("]", r"\-") or (
            member == "-" and any(is_set[max(place - 1, 0) : place + 2])
        ):
            spelt.append("\\" + member[-1])
        else:
            spelt.append(_escape(member) if member.startswith("\\") else member)
    return f"[{''.join(spelt)}]"


def _escape(token: str) -> str:
    kind, rest = token[1], token[2:].strip("{}")
    if kind in "pP":
        return rf"\{kind}{{{'Script=' * (rest in _SCRIPTS)}{rest}}}"
    if kind == "U" or token.startswith(r"\x{"):
        return rf"\u{{{rest}}}"
    if kind == "a":
        return r"\x07"
    if not (kind.isascii() and kind.isalnum()):
        return token if kind in r"^$\.*+?()[]{}|/" else kind
    if kind in ("kcux" if rest else "bBdDsSwWfnrtv0") or re.fullmatch(r"[1-9]\d?", token[1:]):
        return token
    raise ValueError(token)
