"""What the name of a rule's column says of its cells."""

import re
from enum import Enum, auto

from sparkcf.core.kinds import words_of
from sparkcf.io.column_names import spellings


class Meaning(Enum):
    STOCK = auto()  # yes, or above 0, if there is some of the item
    ACTIVE = auto()  # yes if the item or the row is in use
    UNAVAILABLE = auto()  # yes if the item cannot be had
    BARRED = auto()  # yes if the item must not be offered
    STATUS = auto()  # about one of those, but the name does not say which values are good
    PERIOD = auto()  # when the row begins or ends
    DESCRIPTION = auto()  # about something else, such as a price or a title
    UNKNOWN = auto()

    @property
    def is_plain(self) -> bool:
        return self in (Meaning.STOCK, Meaning.ACTIVE, Meaning.UNAVAILABLE, Meaning.BARRED)


def _whole_name(words: str) -> re.Pattern[str]:
    """Returns a pattern for a squeezed name. Any further word, as in `reserved_quantity`, may change the meaning."""
    return re.compile(f"(g|is|ist|has|variant|item|product|current|total)*({words})(flag|yn|ind|level|count|status)?")


_PLAIN = {
    Meaning.STOCK: _whole_name(
        "(quantity|qty|units|stock|instock|inventory|onhand|inhand|available|availability|forsale|sell?able|salable"
        "|saleable|orderable|purchasable|buyable)+|soh|(lager)?bestand|menge|lagernd|auflager|verfügbar(keit)?"
        "|lieferbar|vorrätig|quantité|enstock|disponible|disponibile|cantidad|existencias|estoque|giacenza|voorraad"
        "|остаток|наличие|вналичии|在庫数?|库存|재고"
    ),
    Meaning.ACTIVE: _whole_name(
        "active|enabled|valid|live|published|visible|allowed|eligible|aktiv|actif|activo|ativo|attivo|actief"
    ),
    Meaning.UNAVAILABLE: _whole_name(
        "soldout|outofstock|oos|unavailable|notavailable|discontinued|delisted|inactive|disabled|deleted|archived"
        "|(discontinued|delisted|deleted|archived)(at|on|date)|hidden|expired|ausverkauft|agotado|épuisé|esaurito|esgotado|uitverkocht"
    ),
    Meaning.BARRED: _whole_name(
        "recall(ed)?|block(ed)?|banned|barred|deny|denied|excluded?|blacklisted|suppress(ed)?|withdrawn|gesperrt"
    ),
}
_STATUS = re.compile(
    r"status|statut|estado|\bstato\b|lifecycle|visibility|availab|disponib|verf(ü|ue|u)gbar|lieferbar|dost[eęu]pn"
    r"|\b(in )?stock$|статус|наличи|状態|状况|状态|在庫|库存|상태"
)
_PERIOD = re.compile(
    r"\b(valid|effective) (from|to|until)$|^(starts?|ends?|expires|expiry|expiration)( at| on| date| time)?$"
)
# The last word of a name is its noun: `price` and `sale_price` are prices, but `price_valid` is not.
_DESCRIPTION = re.compile(
    r"\b(price|preis|prix|precio|cost|msrp|rrp|discount|margin|tax|vat|weight|width|height|length|depth|size|rating"
    r"|ratings|reviews|score|rank|position|priority|title|name|description|reason|note|notes|comment|brand|vendor"
    r"|category|colou?r|gender|currency|url|link|image|id|sku|ean|gtin|upc|barcode|date|time|timestamp|at|year"
    r"|campaign|promotion|source|type|collection|supplier|department|genres?|season|unit|uom|by|cause|grund|motif"
    r"|motivo|latitude|longitude)( usd| eur| gbp| kg| g| cm| mm)?$"
)


def meaning_of(name: str) -> Meaning:
    for meaning, pattern in _PLAIN.items():
        if any(map(pattern.fullmatch, spellings(name))):
            return meaning
    words = words_of(name)
    if _PERIOD.search(words):
        return Meaning.PERIOD
    if re.search(r"\b(stock|qty|quantity|inventory|available) (by|at|for|in|per) ", words):
        return Meaning.STATUS
    if _DESCRIPTION.search(words) and not re.search(r"\b(status|availability) (id|name|description|type)$", words):
        return Meaning.DESCRIPTION
    return Meaning.STATUS if _STATUS.search(words) else Meaning.UNKNOWN
