"""Which names say that their value is a secret: those of columns, fields and environment variables."""

import functools
import re

# Each is matched against the name's words, in lower case and joined by "_".
SAYS_SO = re.compile(
    r"pass_?(word|wd|phrase)|secret(?!ar)|token(?!iz)|credential"
    r"|(api|access|auth|private|session|signing|encryption|license|master)_?key"
    r"|(^|_)(pass|pwd|cookie|authorization|sessionid)$"
)
# If a name ends in one of these, its value only describes a secret, as in token_type or PASSWORD_FILE.
ONLY_ABOUT_ONE = "at id ids type kind name field scope status path file dir".split()
WORKING_DIRECTORY = "PWD"
STEMS = ("pass", "pwd", "secret", "token", "credential", "key", "cookie", "authorization", "sessionid")


def may_have_one(text: str) -> bool:
    """A quick check for a long text. Every secret's name holds one of the STEMS."""
    return any(map(text.lower().__contains__, STEMS))


@functools.lru_cache(maxsize=2**12)
def is_secret(name: str, within: str = "") -> bool:
    """`within` is the table or field that holds the name. It decides for a bare "key" or "value"."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or words[-1] in ONLY_ABOUT_ONE or name == WORKING_DIRECTORY:
        return False
    if words in (["key"], ["value"]):
        return is_secret(within)
    # A variable STRIPE_KEY holds a secret, and a column sort_key does not.
    return bool(SAYS_SO.search("_".join(words))) or name.endswith("_KEY")
