"""What the usual names of kinds of event say of interest."""

import re
import unicodedata

# These four are searched for anywhere in a name's words.
_DISLIKES = re.compile(
    r"\b(dislike|hate|hide\b|hid\b|hidden|block|mute|unsubscri|unfollow|downvote|thumbs? ?down|vote down|down vote"
    r"|not? ?interest|uninterest|reject|dismiss|negative|ban\b|banned|swipe left|report(ed)?$"
    r"|left swipe|do ?n[o ]?t\b|not for me|(show|see) (less|fewer)|blacklist)"
)
# These undo an earlier event, or are not the user's doing.
_NO_INTEREST = re.compile(
    r"\b(remov|delet|refund|return(s|ed)?\b|cancel|chargeback|skip|undo|un(like|fav|save|bookmark|star|wish|pin|cart)"
    r"|void(ed)?\b|impression|shown\b|expos(e|ure)|no(t|n)? ?click)"
)
_LOOKS = re.compile(r"\b((page|product|item|detail)?view|pv\b|click|clk\b|browse|detail|visit|read\b)")
_OTHER_INTEREST = re.compile(
    r"\b(purchas|buy\b|bought|order(ed)?\b|transaction|checkout|(addto)?cart|basket|wish ?list|fav|like|love|share"
    r"|sav(e|ed)\b|bookmark|play(s|ed)?\b|watch(ed)?\b|listen|download|follow|subscri|comment|rat(e|ed|ing)\b)"
)

# The plain names are matched whole, and without their spaces. They say only what was done, and to what.
_ITEM = (
    "(product|item|sku|listing|offer|job|post|article|story|video|movie|song|track|artist|channel|content|profile"
    "|recommendation|suggestion)s?"
)
_OBJECT = (
    f"({_ITEM}|(shopping)?(cart|basket|bag)|(wish|watch|play)?list|fav(ou?rite)?s?|(dis)?like|bookmark|order|purchase"
    "|transaction|payment|checkout|booking|subscription|coupon|ad)"
)
_DISLIKE = (
    "(disliked?|dislikes|hated?|hide|hid|hidden|blocked|reported|banned|unsubscribed?|unfollow(ed)?|downvoted?"
    "|votedown|thumbs?down|(mark(ed)?(as)?)?(not?|un)interest(ed)?|reject(ed)?|dismiss(ed)?|swiped?left)"
)
_PLAIN_DISLIKE = re.compile(
    f"(user|{_ITEM})?{_DISLIKE}(user|{_ITEM})?"
    f"|(block|report|ban)(user|{_ITEM})?"  # after the item these are nouns, as in product_block
    "|muted?(user|artist|channel)?|report(abuse|spam)|negative(feedback|rating)?"
)
_UNDOING = (
    "(remove[ds]?|removal|deleted?|deletion|refund(s|ed)?|return(s|ed)?|cancel(s|l?ed|l?ation)?|chargeback|skip(s|ped)?"
    "|un(liked?|fav(ou?rited?)?|saved?|bookmark(ed)?|star(red)?|wish(list)?|pin(ned)?|cart))"
)
_SHOWING = "(impressions?|shown|exposed?|exposure|no[tn]?click(ed)?)"
_PLACE = f"({_OBJECT}|banner|promo(tion)?|search|feed|home|page)"
_PLAIN_NO_INTEREST = re.compile(
    f"(partial|full)?{_OBJECT}*{_UNDOING}({_OBJECT}*(requested|issued)?|from.+)|undo.*|{_PLACE}*{_SHOWING}{_PLACE}*"
)


def kind_name(spelt: str) -> str:
    return unicodedata.normalize("NFKC", spelt).strip().lower()


def words_of(name: str) -> str:
    """Returns a name's words: `removeFromCart` and `REMOVE_FROM_CART` are both `remove from cart`."""
    return " ".join(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())).strip()


def known_weight(spelt: str) -> float | None:
    """Returns -1 for a dislike, 0 for a kind to ignore, and None for one whose weight is left to be learnt.

    A single word of the name decides, so a weight can be trusted only if the name `is_plain`.
    """
    words = words_of(spelt)
    letters = words.replace(" ", "")
    if _NO_INTEREST.search(words) or _PLAIN_NO_INTEREST.fullmatch(letters):
        return 0.0
    if _DISLIKES.search(words) or _PLAIN_DISLIKE.fullmatch(letters):
        return -1.0
    return None


def is_plain(name: str) -> bool:
    """Says whether the whole name means dislike or no interest. `order_returned` does; `return_visit` does not."""
    letters = words_of(name).replace(" ", "")
    return bool(_PLAIN_NO_INTEREST.fullmatch(letters) or _PLAIN_DISLIKE.fullmatch(letters))


def is_look(name: str) -> bool:
    """Says whether the kind is one such as a view, of which there can be no return."""
    return bool(_LOOKS.search(words_of(name)))


def is_usual_kind(name: str) -> bool:
    return any(each.search(words_of(name)) for each in (_DISLIKES, _NO_INTEREST, _LOOKS, _OTHER_INTEREST))
