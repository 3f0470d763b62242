"""Masks command-line arguments that look like secrets, before they reach a run file."""

from __future__ import annotations

import re
from collections.abc import Sequence

MASK = "***"

# "token" alone is a secret; "tokens" and "tokenizer" are settings.
_SECRET_NAME = (
    r"(?:[\w.-]*(?:password|passwd|passphrase|secret|credential|apikey)[\w.-]*"
    r"|(?:[\w.-]*[_.-])?(?:(?:access|auth|api|hf)?token|key|pwd|pass|auth|authorization))"
)
_FLAG = rf"--?{_SECRET_NAME}"
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&,}]+)"""
_WHOLE = rf"^(\+*-*{_SECRET_NAME}=).*"
_EMBEDDED = (
    rf"""((?<![\w.-]){_SECRET_NAME}["']?\s*[=:]\s*(?:Bearer\s+)?|(?<!\S){_FLAG}\s+){_VALUE}"""
)
_URL_LOGIN = r"(://)[^/\s]+(?=@)"
_KNOWN_SHAPE = r"()\b(?:(?:hf_|sk-|ghp_|gho_|github_pat_|glpat-|xox.-)[\w-]{16,}|AKIA[A-Z0-9]{16})"
_LONGEST_ARGUMENT = 500

# Compiling a pattern delays the job's start, so each is tried only if one of its words is there.
_IN_A_NAME = ("pass", "pwd", "secret", "credential", "key", "token", "auth")
_PATTERNS = (
    (_WHOLE, _IN_A_NAME),
    (_EMBEDDED, _IN_A_NAME),
    (_URL_LOGIN, ("://",)),
    (_KNOWN_SHAPE, ("hf_", "sk-", "ghp_", "gho_", "github_pat_", "glpat-", "xox", "akia")),
)


def mask(arguments: Sequence[str]) -> list[str]:
    masked = []
    for before, argument in zip(("", *arguments), arguments, strict=False):
        flag = before[:_LONGEST_ARGUMENT]
        if _holds(flag, _IN_A_NAME) and re.fullmatch(_FLAG, flag, re.IGNORECASE):
            argument = MASK
        elif len(argument) > _LONGEST_ARGUMENT:
            argument = f"({len(argument)} characters)"
        for pattern, words in _PATTERNS:
            if _holds(argument, words):
                argument = re.sub(pattern, rf"\1{MASK}", argument, flags=re.IGNORECASE | re.DOTALL)
        masked.append(argument)
    return masked


def _holds(argument: str, words: Sequence[str]) -> bool:
    return any(word in argument.lower() for word in words)
