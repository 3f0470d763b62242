"""Masks whatever in a user's text may be a secret.

A word is kept only if it is plainly harmless: a number, an option's name, an existing path, or a
name such as `Llama-3.1-8B-Instruct` that is made of short, pronounceable words. A password may look
like that too, so a value that is named as a credential is masked whatever it looks like.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Mapping, Sequence

from stepwatch._hints import Any

MASK = "***"

_LONGEST_TEXT = 500
_LONGEST_WORD, _LONGEST_ABBREVIATION, _LONGEST_NUMBER = 15, 6, 20
# Each letter, and then those that often follow it in English. Half of all pairs are missing.
_FOLLOWERS = """
    abcdfgiklmnprstuvwxy babceijlmoprsuy cacehiklmorstuy dabdefilnorstuvy eabcdefghiklmnopqrstuvwxy
    faefilorstuy gaeghilmnorstu haeimorstuy iabcdefgklmnoprstvxz jaeou kaeilnsw lacdefilmnopstuvy
    mabdeilmnopstu nabcdefghiklmnopstuvy oabcdefgiklmnoprstuvwx padehiloprstuy qu
    rabcdefgiklmnoprstuvwy sacdefhiklmnopqstuwy tacdefhilmnoprstuwy uabcdefgilmnoprst vaeio
    wadehinors xaceilpt yaceilmnopst zaeio
"""
_COMMON_PAIRS = {row[0] + letter for row in _FOLLOWERS.split() for letter in row[1:]}
_ODD_WORDS = ("nondeterministic", "parametrizations", "rendezvous")  # in torch's messages

_CREDENTIAL_ANYWHERE = ("password", "passwd", "passphrase", "secret", "credential", "apikey")
_CREDENTIAL_LAST = {
    *("key", "accesskey", "token", "accesstoken", "authtoken", "apitoken", "hftoken", "pat"),
    *("pass", "pwd", "pw", "pin", "auth", "authorization", "bearer", "cookie", "sig", "signature"),
}
# Before "key", "token" and the like, these show that it is one of a dict or a vocabulary.
_NO_CREDENTIAL = {
    *("missing", "unexpected", "duplicate", "full", "sort", "text", "input", "label", "image"),
    *("bos", "eos", "pad", "unk", "cls", "sep", "mask", "special", "per", "forward", "backward"),
}
_CONSTANTS = ("true", "false", "none", "null")

# The patterns stay text, since `import stepwatch` must not wait for them to compile.
_PIECE = r"[A-Z]?[a-z]{3,}?(?=v\d)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+"
_WORD = r"""[^\s"'`()\[\]{}<>,;=:|]+"""
_URL = r"""(?<=\w://)[^\s"<>]+"""
_QUERY = r"""(?<=[\w/]\?)[\w.%-]+=[^\s"'<>]*"""
_LOGIN = r"""(?<![^\s"'=(])[\w.-]+:[^\s/@]+(?=@\w)"""
_NAMED_VALUE = r"""(?x) (?<![\w.-]) (?P<name>[\w.-]+) (?=
    (?P<link> \\?["']?\]?[ \t]*(?:[=:]+|(?<=["']),)[ \t]* | [ \t]+(?:is[ \t]+)? )
    (?:(?i:bearer|basic|token)[ \t]+)?
    (?: [bfr]?\\?(?P<quote>["'])(?P<quoted>.*?)(?:\\?(?P=quote)|$) | (?P<bare>\S+) ) )"""
_STRING_OR_COMMENT = (
    r"""(?s)#[^\n]*|(?P<quote>"{3}|'{3}|"|')(?P<content>(?:\\.|[^\\])*?)(?P=quote)"""
)


def mask(text: str) -> str:
    """Returns the text with `***` for each part that may be a secret. Lines stay lines."""
    text = re.sub(_URL, lambda url: _masked_url(url[0]), text)
    text = re.sub(_LOGIN, MASK, re.sub(_QUERY, MASK, text))
    return re.sub(_WORD, lambda word: _masked_word(word[0]), _without_named_values(text))


def mask_command(arguments: Sequence[str]) -> list[str]:
    """Returns a command's arguments, masked. Of a very long one, only the length is kept."""
    masked = []
    for before, argument in itertools.pairwise(("", *arguments)):
        name, _, value = argument.partition("=")
        if len(argument) > _LONGEST_TEXT:
            masked.append(f"({len(argument)} characters)")
        elif _names_a_credential(before) and _is_a_value(argument):
            masked.append(MASK)
        elif _names_a_credential(name.lstrip("+")) and _is_a_value(value):
            masked.append(f"{mask(name)}={MASK}")
        else:
            masked.append(argument if os.path.lexists(argument) else mask(argument))
    return masked


def mask_source(source: str) -> str:
    """Returns Python source with its strings and comments masked, on the same lines."""

    def masked(found: re.Match[str]) -> str:
        if (content := found["content"]) is None:
            return mask(found[0])
        before = source[max(0, found.start("quote") - 100) : found.start("quote")]
        name = re.search(r"""(\w+)(?:["']\]?)? *(?:: *str *)?[=:] *[bfr]?\Z""", before)
        if name and content and _names_a_credential(name[1]):
            return found["quote"] + MASK + "\n" * content.count("\n") + found["quote"]
        return found["quote"] + mask(content) + found["quote"]

    return re.sub(_STRING_OR_COMMENT, masked, source)


def mask_note(kind: str, content: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns a note's fields, with those that hold the user's free text masked."""
    if kind == "process" and content.get("command"):
        return {**content, "command": mask_command(content["command"])}
    if kind in ("end", "warning") and content.get("message"):
        # Cut afterwards, or the start of a secret could pass for a short word.
        return {**content, "message": mask(content["message"][: 8 * _LONGEST_TEXT])[:_LONGEST_TEXT]}
    if kind == "tree" and "names" in content:
        return {**content, "names": _masked_names(content["names"])}
    return content


def _masked_names(names: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, str]]:
    """Phases and metrics that differ only in what is masked are numbered, and so stay apart."""
    masked, alike = {}, dict[str, dict[str, int]]()
    for number, (name, used_by) in names.items():
        # A compiled function's name is code, and other notes refer to it.
        if used_by != "function" and (shown := _masked_name(name)) != name:
            others = alike.setdefault(shown, {})
            place = others.setdefault(name, len(others) + 1)
            name = shown if place == 1 else f"{shown} ({place})"
        masked[number] = name, used_by
    return masked


_masked_name = functools.lru_cache(maxsize=2048)(mask)  # each new name rewrites the whole table


# What is plainly harmless


def _masked_word(word: str) -> str:
    core = word.rstrip(".!?")
    if _is_harmless(core) or os.path.lexists(core):
        return word
    is_a_path = core.startswith(("/", "./", "../", "~/")) or _has_an_extension(core)
    return (_masked_path(core) if is_a_path else MASK) + word[len(core) :]


def _masked_path(path: str) -> str:
    """Keeps the folders that exist or are harmless, and the harmless parts of a file's name."""
    parts, masked = path.split("/"), []
    for count, part in enumerate(parts, 1):
        if _is_harmless(part) or os.path.lexists("/".join(parts[:count])):
            masked.append(part)
        elif _has_an_extension(part):
            stem, _, extension = part.rpartition(".")
            rest = re.sub(r"[^_.-]+", lambda run: run[0] if _is_harmless(run[0]) else MASK, stem)
            masked.append(f"{MASK if rest == stem else rest}.{extension}")
        else:
            masked.append(MASK)
    return "/".join(masked)


def _masked_url(url: str) -> str:
    """Takes what follows `://`. Keeps the host, and the path as far as it is harmless."""
    core = url.rstrip("'.,;:)]}")
    login, at, rest = core.rpartition("@")
    if not at or re.match(r"[^:/]*(:\d+)?/", login):  # the @ is in the path or the query
        at, rest = "", core
    place, *query = re.split(r"([?#;])", rest, maxsplit=1)
    host, slash, path = place.partition("/")
    path = MASK if path and "hook" in place.lower() else _masked_path(path)
    hidden = query[0] + MASK if query else ""
    return f"{MASK * bool(at)}{at}{host}{slash}{path}{hidden}{url[len(core) :]}"


def _has_an_extension(path: str) -> bool:
    return bool(re.search(r"\.([a-z][a-z0-9]{0,11}|[A-Z]{3,4})\Z", path)) and _is_harmless(
        path.rpartition(".")[2]
    )


def _is_harmless(word: str) -> bool:
    if re.fullmatch(r"--[a-z]{1,15}([_.-][a-z]{1,15})*", word):
        return True
    if re.search(r"\w[!#$%^&?]+\w|\b\w@", word):
        return False
    runs = [_pieces_of(run) for run in re.findall(r"[A-Za-z0-9]+", word)]
    jumbled = sum(len(pieces) > 2 and not any(map(_is_a_word, pieces)) for pieces in runs)
    return jumbled <= 2 and all(map(_is_a_name_or_number, runs))


def _pieces_of(text: str) -> list[str]:
    """Splits "HuggingFaceH4" into "Hugging", "Face", "H" and "4"."""
    return re.findall(_PIECE, text)


def _is_a_name_or_number(pieces: list[str]) -> bool:
    run = "".join(pieces)
    if len(run) <= _LONGEST_ABBREVIATION or re.fullmatch(r"\d{1,12}([xeT]\d{1,12})+", run):
        return True
    if re.fullmatch(r"\d+|[a-z]\d{1,8}", run):
        return len(run) <= _LONGEST_NUMBER
    others = [piece for piece in pieces if not _is_a_word(piece)]
    if any(len(one.rstrip("0")) > (4 if one.isdecimal() else 5) for one in others):
        return False
    if len(pieces) == 2 and len(run) <= 9:  # as in RTX4090
        return True
    words = [piece for piece in pieces if _is_a_word(piece)]
    rest = sum(len(one.rstrip("0")) for one in others)
    # A long key may hold a few short words by chance, but seldom a long one.
    has_a_long_word = any(len(word) >= 5 and not word.isupper() for word in words)
    most = len(run) * (0.5 if has_a_long_word or len(run) <= 10 else 0.25)
    return len(others) <= min(4, len(words) + 2) and rest <= most


def _is_a_word(piece: str) -> bool:
    if (letters := piece.lower()) in _ODD_WORDS:
        return True
    rare = sum(a + b not in _COMMON_PAIRS for a, b in itertools.pairwise(letters))
    has_vowel = not set("aeiouy").isdisjoint(letters)
    return 3 <= len(letters) <= _LONGEST_WORD and has_vowel and rare <= (len(letters) >= 5)


# What is named as a credential


def _names_a_credential(name: str, word_before: str = "") -> bool:
    if not re.fullmatch(r"[\w.-]*\w", name):
        return False
    *earlier, last = [word_before.lower(), *map(str.lower, _pieces_of(name) or [""])]
    if last in _CREDENTIAL_LAST and earlier[-1] not in _NO_CREDENTIAL:
        return True
    return any(word in name.lower() for word in _CREDENTIAL_ANYWHERE) and not (
        last in ("file", "path", "error") or os.path.lexists(name)
    )


def _is_a_value(text: str) -> bool:
    is_an_option = text.startswith("--")
    return any(map(str.isalnum, text)) and not is_an_option and text.lower() not in _CONSTANTS


def _without_named_values(text: str) -> str:
    kept, position, before = [], 0, ""
    for found in re.finditer(_NAMED_VALUE, text, re.MULTILINE):
        name, is_quoted = found["name"], found["quoted"] is not None
        value = found["quoted"] if is_quoted else found["bare"].rstrip(".,;:)]}'\"")
        start = found.start("quoted" if is_quoted else "bare")
        is_secret = _names_a_credential(name, before) and _is_a_value(value)
        if is_secret and found["link"].strip() in ("", "is") and _is_prose(name, value, before):
            is_secret = False
        if is_secret and found.start() >= position:
            kept += [text[position:start], MASK]
            position = start + len(value)
        before = name
    return "".join([*kept, text[position:]])


def _is_prose(name: str, next_word: str, word_before: str) -> bool:
    """Whether it is as in "key 'lr' not found", and not as in "--key X" or "Bearer X"."""
    if not name.isalpha() or name.lower() == "bearer":
        return False
    if name.lower() in ("key", "token", "pass") and word_before.lower() not in ("api", "access"):
        return next_word.isdecimal() or not any(map(str.isdecimal, next_word))
    return next_word.isalpha()
