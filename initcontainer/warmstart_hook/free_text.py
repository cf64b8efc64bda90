"""Free-form text leaves the engine's process in clear only where it is known to be safe.

No list of secret names is complete. So a setting that the engine does not define becomes a digest, and an error's
text loses every value that such a setting, or the environment, holds.
"""

from __future__ import annotations

import hashlib
import os
import re

from warmstart_hook import redaction

_SAFE_NAME = re.compile(
    r"(?i)(^|[._-])(model(_name|_id)?|[a-z]*type|device|mode|backends?|version|revision|precision|quantization|task"
    r"|architectures?|archs?|arch_list|capability|method|layout|format|role|level|policy|algorithm|activation"
    r"|implementation|path|dir|cc|cxx|[a-z]*flags|(eos|bos|pad|unk|sep|cls|mask|stop|image|video|audio)_token)$"
)
_SAFE_VALUE = re.compile(
    r"(?i)\w{0,5}|default|cuda:\d+|inductor|triton|tf32x3|max-autotune|reduce-overhead|(torch\.)?"
    r"(b?float|b?fp?|u?int)\d{1,2}(_e\dm\d[a-z]*)?|-?\d{1,5}([.,x]\d{1,5})*|<[^\s<>]{1,60}>"
)
# Even a number, or a setting that the engine defines, may be a secret if it has such a name.
_SUSPECT_NAME = re.compile(
    r"(?i)(^|[._-]|(?-i:(?<=[a-z])(?=[A-Z])))(keys?|secrets?|pwd|pass(word|phrase)?|pin|salt|auth(orization)?|cookie)$"
)
_INDEXES = re.compile(r"(\.\d+)+$")
_CREDENTIAL = re.compile(
    r"""(?i)(\b(?:bearer|basic) (?=\S*[\d=])"""
    r"""|(?:key|secret|token|password|pwd|authorization|cookie)s?["']?(?:=|: ?(?=["'])|: (?=\S*\d))["']?)"""
    r"""(?:(?:bearer|basic) )?[^\s"',;)}]{6,}"""
)
# A long run of letters and digits that is no part of a path.
_RANDOM_WORD = re.compile(r"(?<![\w/.+-])(?=[\w+-]*?(?:\d+[A-Za-z]+){4})[\w+-]{20,}=*(?![\w/+-])")
_MIN_LENGTH = 6
_hidden: set[str] = set()


def must_hide(name: str, value: object, *, is_free_form: bool) -> bool:
    if isinstance(value, bool) or not isinstance(value, (str, bytes, int)) or value in ("", b""):
        return False
    name = _INDEXES.sub("", name)
    if _SUSPECT_NAME.search(name):
        return True
    if isinstance(value, int) or not is_free_form or _SAFE_NAME.search(name):
        return False
    return isinstance(value, bytes) or not _SAFE_VALUE.fullmatch(value)


def digest(value: object) -> str:
    """Two keys can still be seen to differ in it. A URL counts without its signature, which differs each time."""
    text = str(value)
    _hidden.add(text)
    stable = redaction.without_signatures(text)
    return "sha256:" + hashlib.sha256(stable.encode(errors="backslashreplace")).hexdigest()[:16]


def scrub(text: str) -> str:
    """For an error's text. A variable's value is replaced by its name. The result is valid as UTF-8."""
    text = redaction.scrub(text)
    values = dict.fromkeys(_hidden, "***")
    for name, value in os.environ.items():
        is_path = all(map(os.path.isabs, value.split(os.pathsep))) and os.path.exists("/".join(value.split("/")[:2]))
        if must_hide(name, value, is_free_form=True) and not is_path:
            values.update(dict.fromkeys([value, *value.splitlines()], "$" + name))
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _MIN_LENGTH:
            forms = "|".join(map(re.escape, (value, repr(value)[1:-1])))
            # A plain word, such as a user's name, may also be part of another one.
            pattern = rf"\b({forms})\b" if value.isalpha() else forms
            text = re.sub(pattern, values[value].replace("\\", ""), text)
    return redaction.printable(_RANDOM_WORD.sub("***", _CREDENTIAL.sub(r"\1***", text)))
