"""Masking secrets in text that leaves perfkit, and taking them from the environment when that text is run again.

`mask` is for text that is stored or that names something. It hides what a name such as `API_TOKEN` marks as a secret.
`mask_message` is for errors and logs, which may quote anything. It also hides the value of every other variable.
Masking a text twice changes nothing more.
"""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

from perfkit._errors import PerfkitError
from perfkit.results.secret_names import MASK, find_secrets, is_placeholder, is_secret_value, looks_random

T = TypeVar("T")

_LEAST_LENGTH = 8
# These variables describe the terminal, the tools or the job, and messages need their values.
_HARMLESS = re.compile(
    r"LANG(UAGE)?|LC_\w+|(COLOR)?TERM|TZ|CC|CXX|(C|CPP|CXX|LD)FLAGS|PYTEST_CURRENT_TEST|ASV_PROJECT"
    r"|CONDA_DEFAULT_ENV|VIRTUAL_ENV_PROMPT|PERFKIT_(PYTHON|SUITE|BASE|K|TAGS|FLAGS|BUILD|IMPORT_PATH)"
    r"|GITHUB_(SHA|REF|REF_NAME|(HEAD|BASE)_REF|REPOSITORY|WORKFLOW|JOB)|CI_(PROJECT|JOB)_NAME|CI_\w+_(SHA|BRANCH|REF_NAME)"
)
# Masking every `true`, `512` or `postgres` would garble a report. These are masked only beside their names.
_COMMONPLACE = re.compile(r".{0,5}|[A-Za-z]{0,8}|[\d.]{0,8}", re.DOTALL)
_PATH = re.compile(r"(~|\.{0,2})/(?!/)[^=?]*|[A-Za-z]:[\\/].*")
_URL = re.compile(r"""(?<![\w+])(?P<scheme>[\w+]+://)(?P<credentials>[^\s/"']+)@(?P<host>[\w.-]*)""")
_LONG_WORD = re.compile(rf"{MASK.pattern}|[\w-]{{{_LEAST_LENGTH},}}")
_CREDENTIALS = "<credentials>"
_MASKED_VALUE = re.compile(r'("?)<secret:(\w+)>')
_TAG = re.compile(r" #[0-9a-f]{4,64}\Z")
# The keys of a result or a report whose values name a row, or a part of one.
_NAMING_KEYS = ("case", "candidate", "benchmark", "params", "arms", "reference")

# The label of each value: those that a name marks as secrets, and those of all other variables.
_secrets: dict[str, str] = {}
_variables: dict[str, str] = {}
_originals: dict[str, str] = {}  # of each masked name


def learn(text: str = "") -> None:
    """Remember the values of the environment, and the secrets in a suite or a command, for wherever they turn up."""
    learn_variables(os.environ)
    _learn_from(text)


def learn_variables(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        label = re.sub(r"\W", "_", name)
        if is_secret_value(name.upper(), value):
            _secrets[value] = label
        elif len(value) >= _LEAST_LENGTH and value not in _variables:
            _learn_from(value)
            if not _HARMLESS.fullmatch(name) and not _is_path(value):
                _variables[value] = label


def _learn_from(text: str) -> None:
    for value, label in _mask_by_name(text)[1].items():
        _secrets.setdefault(value, label)
    for password in filter(None, map(_password, _URL.finditer(text))):
        _secrets.setdefault(password, "PASSWORD")


def _is_path(value: str) -> bool:
    return all(_PATH.fullmatch(part) or os.path.exists(part) for part in value.split(os.pathsep) if part)


def mask(text: str) -> str:
    text = _mask_by_name(text)[0]
    return _mask_values(_mask_urls(text) if "@" in text else text, _secrets, is_skipped=_COMMONPLACE.fullmatch)


def mask_message(text: str) -> str:
    labels = _variables | _secrets

    def part_of_a_value(word: re.Match[str]) -> str:
        """A library may quote only the path of a URL, and a long message is cut short."""
        owners = (label for value, label in labels.items() if word[0] in value)
        label = next(owners, None) if not MASK.fullmatch(word[0]) and looks_random(word[0]) else None
        return f"<secret:{label}>" if label else word[0]

    text = _mask_values(text, labels, is_skipped=lambda spelling: len(spelling) < _LEAST_LENGTH)
    return _LONG_WORD.sub(part_of_a_value, mask(text))


def mask_name(name: T) -> T:
    """Mask a row's name or parameters. A short tag keeps apart those that differ only in what is masked."""
    return cast(T, _map_strings(name, _mask_string, key=""))


def mask_document(document: Any) -> Any:
    """Mask every string in JSON data."""
    return _map_strings(document, functools.cache(_mask_string))


def _mask_string(text: str, key: str | None) -> str:
    """Mask one string of JSON data. A string that names a row has a `key`, and gets a tag if it is masked."""
    if key and is_secret_value(key, text) and not MASK.search(text):
        label = _secrets.get(text) or re.sub(r"\W", "_", key.upper())
        masked = f"<secret:{label}>"
    else:
        masked = mask(text)
    if key is None or masked == text:
        return masked
    digest = hashlib.sha256(ascii(text).encode()).hexdigest()
    options = (f"{masked} #{digest[:length]}" for length in (4, 8, 64))
    return next(option for option in options if _originals.setdefault(option, text) == text)


def is_masked(text: str) -> bool:
    return bool(MASK.search(mask(text)))


def restore(masked: Any) -> Any:
    """Return a stored command, suite text or other JSON data with its secrets, or say which ones to provide."""
    lacking: dict[str, None] = {}
    urls = {url["host"]: url for url in _URL.finditer("\n".join(os.environ.values())) if _password(url)}

    def value(match: re.Match[str]) -> str:
        opening_quote, name = match.groups()
        if name not in os.environ:
            lacking[name] = None
            return match[0]
        return json.dumps(os.environ[name], ensure_ascii=False)[:-1] if opening_quote else os.environ[name]

    def credentials(url: re.Match[str]) -> str:
        if url["credentials"] != _CREDENTIALS:
            return url[0]
        if url["host"] not in urls:
            lacking[f"any variable to a URL such as {url['scheme']}$USER:$PASSWORD@{url['host']}"] = None
            return url[0]
        return f"{url['scheme']}{urls[url['host']]['credentials']}@{url['host']}"

    def unmask(text: str, _key: str | None) -> str:
        untagged = _TAG.sub("", text) if MASK.search(text) else text
        return _MASKED_VALUE.sub(value, _URL.sub(credentials, untagged))

    restored = _map_strings(masked, unmask)
    if lacking:
        raise PerfkitError(
            "the result was stored without its secrets, and the environment lacks them", f"set {' and '.join(lacking)}"
        )
    return restored


def _password(url: re.Match[str]) -> str | None:
    """Return the secret in a URL. A lone user name is often a token over HTTP, but not in ssh://git@host."""
    user, colon, password = url["credentials"].partition(":")
    secret = password or (user if colon or "http" in url["scheme"] else "")
    return secret if secret and not any(map(is_placeholder, (secret, url["credentials"]))) else None


def _mask_urls(text: str) -> str:
    """Mask the credentials in URLs.

    A host's first credentials can be restored from any URL of that host. Others need variables of their own.
    """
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


def _mask_by_name(text: str) -> tuple[str, dict[str, str]]:
    """Return the masked text, and the label that each value got. A second value of one name is NAME_2."""
    labels: dict[str, str] = {}
    parts, position = [], 0
    for name, value, start in find_secrets(text):
        if start < position:  # it lies inside the last one
            continue
        # Without quotes, a value seems to end at a space or an `&`, but a secret that is known may go on.
        known = (spelling for secret in list(_secrets) for spelling in _spellings(secret))
        value = max([value, *(spelling for spelling in known if text.startswith(spelling, start))], key=len)
        name = name if name in _secrets.values() else name.upper().replace("-", "_")
        taken = sum(other == name or other.rpartition("_")[0] == name for other in labels.values())
        label = labels.setdefault(value, f"{name}_{taken + 1}" if taken else name)
        parts += [text[position:start], f"<secret:{label}>"]
        position = start + len(value)
    return "".join([*parts, text[position:]]), labels


def _mask_values(text: str, labels: Mapping[str, str], is_skipped: Callable[[str], object]) -> str:
    found = {
        spelling: label
        for value, label in list(labels.items())  # another thread may be learning
        for spelling in _spellings(value)
        if spelling in text and not is_skipped(spelling)
    }
    if not found:
        return text
    # One pass, with the longest first, so that no mask is put inside another.
    pattern = "|".join([MASK.pattern, *map(re.escape, sorted(found, key=len, reverse=True))])
    return re.sub(pattern, lambda match: f"<secret:{found[match[0]]}>" if match[0] in found else match[0], text)


@functools.cache
def _spellings(value: str) -> set[str]:
    """Return the forms in which a message may quote `value`. Logs are written a line at a time, so each line counts."""
    encoded = value.encode(errors="replace")
    escaped = repr(value)[1:-1], repr(encoded)[2:-1], json.dumps(value)[1:-1], quote(encoded, safe=""), unquote(value)
    unescaped = re.sub(r"\\(.)", r"\1", value)  # the value may have been learnt from a quoted string
    spellings = value, *escaped, unescaped, " ".join(value.split()), *value.splitlines()
    return {spelling.strip() for spelling in spellings}


def _map_strings(data: Any, change: Callable[[str, str | None], str], key: str | None = None) -> Any:
    """Call `change` on each string. Within the parts that name a row, it also gets the key above the string."""
    if isinstance(data, str):
        return change(data, key) if type(data) is str else data  # not an enum
    if isinstance(data, dict):
        # A key that is a plain word belongs to the format.
        names = (change(name, "") if isinstance(name, str) and not name.isidentifier() else name for name in data)
        return {
            name: _map_strings(value, change, str(name) if key is not None or name in _NAMING_KEYS else None)
            for name, value in zip(names, data.values(), strict=True)
        }
    if isinstance(data, list | tuple) and set(map(type, data)) - {float}:  # samples are many
        return type(data)(_map_strings(item, change, key) for item in data)
    return data


learn()
