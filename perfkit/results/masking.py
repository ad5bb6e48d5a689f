"""Masking secrets in text that leaves perfkit, and taking them from the environment when that text is run again.

A secret is found by what stands before it, such as `API_TOKEN=` or `https://user:`, or by its value, if the
environment or the suite has shown that value to be a secret. Masking a text twice changes nothing more.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import tomllib
from collections.abc import Callable
from typing import Any, TypeVar, cast

from perfkit._errors import PerfkitError

T = TypeVar("T")

_SECRET_NAME = re.compile(
    r"(?i:(^|[_.-])(token|secrets?|[a-z]*passw(or)?d|passphrase|credentials?|authorization"
    r"|(api|access|private)[_-]?key)([_.-]|$))"
    r"|[a-z](Token|Secret|Password)$"
    r"|_(KEY|PASS|PWD|PAT|AUTH)$"  # in lower case these are ordinary words, as in `sort_key` and `one_pass`
)
_NAMES_A_FILE = re.compile(r"(?i)[_-](file|path|dir)$")
_NO_SECRET = re.compile(
    r"<[^<>]*>"  # a mask, or a tokeniser's marker such as <pad>
    r"|\$\w+|\$?\{\w+\S*|\$\(.*|%\w+%"  # a variable that a shell or a template fills in
    r"|os\.\w+[(\[].*|\[\w+\]| .*"  # code, or a marker such as [CLS]
    r"|(?i:true|false|none|yes|no|on|off|\d{1,3})"  # a switch
)
# Masking every `true`, `512` or `postgres` would garble a report. These are masked only beside their names.
_COMMONPLACE = re.compile(r".{0,5}|[A-Za-z]{0,8}|[\d.]{0,8}", re.DOTALL)

_QUOTED = r"""(?P<quote>(?P<long>"{3}|'{3})|\\?["'])(?P<quoted>(?:(?s:\\.)|(?(long)[^\\]|[^\\\n]))*?)(?P=quote)"""
_WORD = r"""(?P<word>[^\s"'&;|]*[^\s"'&;|,)\]}\\])"""
_VALUE = f"(?:{_QUOTED}|{_WORD})"
_OPTIONS = (
    re.compile(rf"(?<![\w-])--(?P<name>[\w-]+)(?:=| +(?!-)){_VALUE}"),  # --password x
    re.compile(rf"[?&](?P<name>[\w-]+)={_VALUE}"),  # ?access_token=x
    re.compile(rf"(?P<name>(?i:authorization)): *(?:Bearer|Basic|token) +{_VALUE}"),
)
_VARIABLES = (  # in the shell, and in TOML or Python
    re.compile(rf"\b(?P<name>\w+)=(?!=){_VALUE}"),
    re.compile(rf"""\b(?P<name>\w+)(?:\\?["']?]? *=|\\?["']:) *(?:{_QUOTED}|(?P<word>\d{{6,}}))"""),
)
_WORTH_A_LOOK = re.compile("(?i)token|secret|pass|credential|key|pwd|_pat|auth")
_URL = re.compile(r"""(?<![\w+])(?P<scheme>[\w+]+://)(?P<credentials>[^\s/"']+)@(?P<host>[\w.-]*)""")
_CREDENTIALS = "<credentials>"
_MASKED_VALUE = re.compile(r'("?)<secret:(\w+)>')

# The name of each secret, by its value.
_in_environment: dict[str, str] = {}
_declared: dict[str, str] = {}


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_FILE.search(name)


def learn(text: str = "") -> None:
    """Remember the secrets of the environment, and those in a suite or a command, for wherever they turn up."""
    _in_environment.clear()
    _in_environment.update({value: name for name, value in os.environ.items() if is_secret(name)})
    with contextlib.suppress(tomllib.TOMLDecodeError, AttributeError):
        for candidate in tomllib.loads(text).get("candidates", {}).values():
            _declared.update({str(value): name for name, value in candidate.get("env", {}).items() if is_secret(name)})
    _declared.update(_mask_assignments(text)[1])
    for url in _URL.finditer("\n".join([text, *os.environ.values()])):
        if password := _password(url):
            _declared.setdefault(password, "PASSWORD")


def mask(text: str) -> str:
    text = _mask_values(_mask_assignments(text)[0], _in_environment)
    return _mask_values(_mask_urls(text) if "@" in text else text, _declared)


def mask_document(document: Any) -> Any:
    """The same for every string in JSON data."""
    return _map_strings(document, functools.cache(mask))


def mask_name(name: T) -> T:
    """For a case's name or parameters. A short tag keeps apart those that differ only in what is masked."""

    def tagged(text: str) -> str:
        masked = mask(text)
        return text if masked == text else f"{masked} #{hashlib.sha256(ascii(text).encode()).hexdigest()[:4]}"

    return cast(T, _map_strings(name, tagged))


def restore(masked: Any) -> Any:
    """A stored command, suite text or other JSON data with its secrets, or an error that says which to provide."""
    lacking: dict[str, None] = {}
    urls = {url["host"]: url for url in _URL.finditer("\n".join(os.environ.values())) if _password(url)}

    def value(match: re.Match[str]) -> str:
        quote, name = match.groups()
        if name not in os.environ:
            lacking[name] = None
            return match[0]
        return json.dumps(os.environ[name], ensure_ascii=False)[:-1] if quote else os.environ[name]

    def credentials(url: re.Match[str]) -> str:
        if url["credentials"] != _CREDENTIALS:
            return url[0]
        if url["host"] not in urls:
            lacking[f"any variable to a URL such as {url['scheme']}$USER:$PASSWORD@{url['host']}"] = None
            return url[0]
        return f"{url['scheme']}{urls[url['host']]['credentials']}@{url['host']}"

    restored = _map_strings(masked, lambda text: _MASKED_VALUE.sub(value, _URL.sub(credentials, text)))
    if lacking:
        raise PerfkitError(
            "the result was stored without its secrets, and the environment lacks them", f"set {' and '.join(lacking)}"
        )
    return restored


def _password(url: re.Match[str]) -> str | None:
    """Over HTTP a user name alone is often a token. Elsewhere, as in ssh://git@host, it is only a name."""
    user, colon, password = url["credentials"].partition(":")
    secret = password or (user if colon or "http" in url["scheme"] else "")
    return secret if secret and not any(map(_NO_SECRET.fullmatch, (secret, url["credentials"]))) else None


def _mask_urls(text: str) -> str:
    """A host's first credentials can be restored from any URL of that host. Others need variables of their own."""
    first: dict[str, str] = {}
    others: dict[str, str] = {}

    def masked(url: re.Match[str]) -> str:
        if not _password(url):
            return url[0]
        label = _CREDENTIALS
        if first.setdefault(url["host"], url["credentials"]) != url["credentials"]:
            label = others.setdefault(url["credentials"], f"<secret:CREDENTIALS_{len(others) + 2}>")
        return f"{url['scheme']}{label}@{url['host']}"

    return _URL.sub(masked, text)


def _mask_assignments(text: str) -> tuple[str, dict[str, str]]:
    """The masked text, and the name that each value got. A second value of one name is NAME_2."""
    found: dict[str, str] = {}
    for pattern in (*_OPTIONS, *_VARIABLES) if _WORTH_A_LOOK.search(text) else ():
        position = 0
        while match := pattern.search(text, position):
            name, part = match["name"], "quoted" if match["quote"] else "word"
            value, position = match[part], match.end("name")
            # In a snippet, `token` or `password` is more likely what the benchmark works on.
            counts = pattern in _OPTIONS or name.isupper() or name in _declared.values()
            if counts and is_secret(name) and value and not _NO_SECRET.fullmatch(value):
                name = name.upper().replace("-", "_") if pattern in _OPTIONS else name
                taken = sum(other == name or other.rpartition("_")[0] == name for other in found.values())
                label = found.setdefault(value, f"{name}_{taken + 1}" if taken else name)
                text = f"{text[: match.start(part)]}<secret:{label}>{text[match.end(part) :]}"
    return text, found


def _mask_values(text: str, names: dict[str, str]) -> str:
    """Logs are written a line at a time, so each line of a key counts. Longer values go first."""
    for value in sorted(names, key=len, reverse=True):
        for piece in _pieces(value):
            text = text.replace(piece, f"<secret:{names[value]}>")
    return text


@functools.cache
def _pieces(value: str) -> list[str]:
    spellings = dict.fromkeys([value, repr(value)[1:-1], *value.splitlines()])
    return [piece for piece in spellings if not _COMMONPLACE.fullmatch(piece.strip())]


def _map_strings(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, str):
        return change(data) if type(data) is str else data  # not an enum
    if isinstance(data, dict):  # a key that is a plain word belongs to the format
        keys = (change(key) if isinstance(key, str) and not key.isidentifier() else key for key in data)
        return {key: _map_strings(value, change) for key, value in zip(keys, data.values(), strict=True)}
    if isinstance(data, list | tuple) and data and not isinstance(data[0], float):  # samples are many
        return type(data)(_map_strings(item, change) for item in data)
    return data


learn()
