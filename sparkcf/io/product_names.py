"""The names of columns that say which product an item is a variant of."""

import re

from sparkcf.io.names import squeeze

# These match squeezed names. A parent may have a row of its own, which the other rows name by its id.
_CODE = "(id|sku|code|no|nr|num|number|key|ref|asin|handle)"
PARENT = re.compile(
    f"(item|product|variant)?(parent|master)(item|product|article)?{_CODE}?|(base|main)(item|product|article)?{_CODE}"
    f"|variantof|variationof|(vater|haupt|eltern)artikel(nummer|{_CODE})?"
)
_PRODUCT = re.compile(
    f"g?itemgroupid|(product|url)?handle|(variant|variation)s?group{_CODE}?|productgroupid|spu{_CODE}?"
    f"|(product|item)?style{_CODE}|product(id|code)|model(id|code|no|number)"
)


def names_a_product(name: str) -> bool:
    letters = squeeze(name.rpartition(".")[2])  # of a nested field, the last name counts
    return bool(PARENT.fullmatch(letters) or _PRODUCT.fullmatch(letters))
