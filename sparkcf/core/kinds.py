"""What the usual names of kinds of event say of interest."""

import re
import unicodedata

_DISLIKES = re.compile(
    r"\b(dislike|hate|hide\b|hid\b|hidden|block|mute|unsubscri|unfollow|downvote|thumbs? ?down|vote down|down vote"
    r"|not? ?interest|uninterest|reject|dismiss|negative|ban\b|banned|swipe left|report(ed)?$)"
)
# These undo an earlier event, or are not the user's doing.
_NO_INTEREST = re.compile(
    r"\b(remov|delet|refund|return(s|ed)?\b|cancel|chargeback|skip|undo|un(like|fav|save|bookmark|star|wish|pin|cart)"
    r"|impression|shown\b|expos(e|ure)|no(t|n)? ?click)"
)
_LOOKS = re.compile(r"\b((page|product|item|detail)?view|pv\b|click|clk\b|browse|detail|visit|read\b)")
_OTHER_INTEREST = re.compile(
    r"\b(purchas|buy\b|bought|order(ed)?\b|transaction|checkout|(addto)?cart|basket|wish ?list|fav|like|love|share"
    r"|sav(e|ed)\b|bookmark|play(s|ed)?\b|watch(ed)?\b|listen|download|follow|subscri|comment|rat(e|ed|ing)\b)"
)


def kind_name(spelt: str) -> str:
    return unicodedata.normalize("NFKC", spelt).strip().lower()


def words_of(name: str) -> str:
    """`removeFromCart` and `REMOVE_FROM_CART` are both `remove from cart`."""
    return " ".join(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())).strip()


def known_weight(spelt: str) -> float | None:
    """Below 0 for a dislike, and 0 for a kind to ignore. None if it is left to be learnt."""
    words = words_of(spelt)
    if _NO_INTEREST.search(words):
        return 0.0
    return -1.0 if _DISLIKES.search(words) else None


def is_look(name: str) -> bool:
    """Such as a view, of which there can be no return."""
    return bool(_LOOKS.search(words_of(name)))


def is_usual_kind(name: str) -> bool:
    return any(each.search(words_of(name)) for each in (_DISLIKES, _NO_INTEREST, _LOOKS, _OTHER_INTEREST))
