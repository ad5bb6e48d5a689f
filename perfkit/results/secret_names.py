"""Finding the secrets in a text by the names that stand before them, in any syntax, or else by their own form.

Some names, such as `password`, always mean a secret. Others, such as `token` or `sort_key`, are ordinary words in a
program too, so their values count only if they look random.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MASK = re.compile(r"<secret:(?P<label>\w+)>|<credentials>")

_WORD_BREAK = re.compile(r"[_-]+|(?<=[a-z\d])(?=[A-Z])")
# These three are matched against a name's words, in lower case and with spaces between them.
_SURE_NAME = re.compile(
    r"(secrets?|passw(or)?d|passphrase|credentials?|authorization|webhook)\b|\bpwd$"
    r"|\b(api|access|account|auth|private) ?(key|token)\b"
)
_POSSIBLE_NAME = re.compile(r"token\b|\b(key|pass|pat|auth|bearer|cookie|sig|signature)$")
_NAMES_A_FILE = re.compile(r" (file|path|dir)$")
_WORTH_A_LOOK = re.compile("(?i)token|secret|pass|credential|key|pwd|pat|auth|webhook|bearer|cookie|sig")

_NOT_A_SECRET = re.compile(
    r"<[^<>]*>|<secret:.*"  # a mask, or a tokeniser's marker such as <pad>
    r"|\$\w+|\$?\{\w+\S*|\$\(.*|%\w+%"  # a variable that a shell or a template fills in
    r"|os\.\w+[(\[].*|\[\w+\]| .*"  # code, or a marker such as [CLS]
    r"|(?i:true|false|none|yes|no|on|off|\d{1,3})"  # a switch
)
_CALL = re.compile(r"[A-Za-z_][\w.]*\(.*\)|[A-Za-z_][\w.]*[(\[]", re.DOTALL)
_PLAIN_WORDS = re.compile(
    r"(?:(?:[A-Z]?[a-z]{1,15}+|[A-Z]{1,15}+)(?![^\W_]|$)[_.-]*)*(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,15})?"
)

_NAME = re.compile(rf"{MASK.pattern}|(?P<flag>(?<![\w-])--|[?&])?(?P<name>[A-Za-z_][\w-]*)")
_LINK = re.compile(
    r"""(?P<closing_quote>\\*["'])?\]?"""
    r"(?P<sign> *: *\w+ *= *|[ \t]*(?:=(?!=)|:(?!:))[ \t]*|(?(closing_quote),\s*|[ \t]+))"
    r"(?P<list>[\[(]\s*(?=\\*[\"']))?"
)
_SCHEME = r"(?P<scheme>(?i:bearer|basic|token) +)?"
_QUOTED = re.compile(
    r"""[bfru]{0,2}(?P<quote>(?P<long>"{3}|'{3})|\\*["'])"""
    + _SCHEME
    + r"""(?P<value>(?:(?s:\\.)|(?(long)[^\\]|[^\\\n]))*?)(?P=quote)"""
)
_BARE = re.compile(_SCHEME + r"""(?P<value>[^\s"'&;|]*[^\s"'&;|,)\]}\\])""")
_NEXT_ITEM = re.compile(r"\s*,\s*")

# These secrets need no name, because their form or their place tells. Each pattern stands beside the mask's label.
_FORMS = [
    ("TOKEN", r"\b(?P<value>gh[pousr]_\w{36,}|github_pat_\w{60,}|glpat-[\w-]{20,}|hf_[A-Za-z]{34}\b|pypi-AgE[\w-]+)"),
    ("TOKEN", r"\b(?P<value>sk-[\w-]{40,}|[rs]k_live_\w{24,}|xox[a-z]-[\w-]{24,}|AIza[\w-]{35}|eyJ[\w-]+\.eyJ[\w.-]+)"),
    ("PRIVATE_KEY", r"(?s)(?P<value>-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----)"),
    ("WEBHOOK", r"(hooks\.slack\.com/services|/api/webhooks)/(?P<value>[\w/-]{16,})"),
    # Many programs take `-u NAME:PASSWORD`, as curl does. In Docker, a group's number follows the colon.
    ("PASSWORD", r"""[\s"'](-u|--user|--auth)[\s"',\\=]+[^\s"':]+:(?!\d{1,5}\b|//)(?P<value>[^\s"'\\]+)"""),
    ("PASSWORD", r"""(auth ?= ?|Auth)\([^(),]+, *\\*["'](?P<value>[^"'\\]+)"""),
]
_SHORTEST_FORM = 12  # every cell of a report is masked, and most are shorter


class Secret(NamedTuple):
    name: str
    value: str
    start: int  # where the value begins in the text


def looks_random(value: str) -> bool:
    """Return whether `value` is one long word that is not made of plain words, as `created_at` is."""
    return bool(re.fullmatch(r"""[^\s()\[\]{}"',]{8,}""", value)) and not _PLAIN_WORDS.fullmatch(value)


def is_placeholder(value: str) -> bool:
    return bool(_NOT_A_SECRET.fullmatch(value))


def is_secret_value(name: str, value: str) -> bool:
    """Return whether the name of a variable or a parameter says that its value is a secret."""
    return bool(_WORTH_A_LOOK.search(name)) and _is_secret(name, value, is_assigned=True)


def find_secrets(text: str) -> list[Secret]:
    """Return the secrets of `text` in their order. Where two begin at one place, the longer one comes first."""
    by_form = (
        Secret(label, found["value"], found.start("value"))
        for label, pattern in (_FORMS if len(text) >= _SHORTEST_FORM else ())
        for found in re.finditer(pattern, text)
        if not is_placeholder(found["value"])
    )
    return sorted([*_named_secrets(text), *by_form], key=lambda secret: (secret.start, -len(secret.value)))


def _named_secrets(text: str) -> Iterator[Secret]:
    position = 0 if _WORTH_A_LOOK.search(text) else len(text)
    while named := _NAME.search(text, position):
        position = named.end()
        if named["name"] and _WORTH_A_LOOK.search(named["name"]):
            for secret in _secrets_after(named):
                position = secret.start + len(secret.value)
                yield secret


def _secrets_after(named: re.Match[str]) -> Iterator[Secret]:
    text, name, is_flag = named.string, named["name"], bool(named["flag"])
    if not (link := _LINK.match(text, named.end())):
        return
    position, sign = link.end(), link["sign"]
    while found := _QUOTED.match(text, position) or _BARE.match(text, position):
        value, is_quoted = found["value"], found.re is _QUOTED
        if is_flag:
            is_assigned = not value.startswith("-")
        elif is_quoted or found["scheme"]:
            is_assigned = "=" in sign or ":" in sign
        else:  # `password = text` and `f(password=text)` pass a variable on
            is_assigned = sign == "=" and (name.isupper() or not _is_keyword_argument(named, found))
        if _is_secret(name, value, is_assigned=is_assigned, is_flag=is_flag):
            yield Secret(name, value, found.start("value"))
        if not (link["list"] and (separator := _NEXT_ITEM.match(text, found.end()))):
            return
        position = separator.end()


def _is_keyword_argument(named: re.Match[str], found: re.Match[str]) -> bool:
    text = named.string
    return text.endswith(("(", ", "), 0, named.start()) and text.startswith((",", ")"), found.end())


def _is_secret(name: str, value: str, *, is_assigned: bool, is_flag: bool = False) -> bool:
    words = " ".join(_WORD_BREAK.split(name)).lower()
    is_folder = words in ("pwd", "oldpwd") and value.startswith("/")
    if not value or is_placeholder(value) or _NAMES_A_FILE.search(words) or is_folder:
        return False
    if _CALL.fullmatch(value) and not name.isupper():
        return False
    is_sure = bool(_SURE_NAME.search(words))
    if not is_sure and not _POSSIBLE_NAME.search(words):
        return False
    # A program's own variables are seldom in capitals, and a flag named for a token takes one.
    is_sure |= (name.isupper() and " " in words) or ((name.isupper() or is_flag) and "token" in words)
    return (is_sure and is_assigned) or looks_random(value)
