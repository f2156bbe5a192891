"""How the data was understood, for a person to check."""

from collections.abc import Mapping
from typing import Any

from sparkcf.data.inputs import Inputs


def describe(inputs: Inputs, summary: Mapping[str, Any]) -> str:
    names, ratings = inputs.resolved_names, inputs.ratings
    columns = f'user "{names.user}", item "{names.item}", rating "{names.rating}"'
    lines = [
        f"Ratings: {ratings.name} ({ratings.how}): {columns}" + (f', time "{names.time}"' if names.time else ""),
        f"  {summary['ratings']:,} ratings by {summary['raters']:,} users of {summary['rated_items']:,} items; "
        f"scale {summary['scale']}",
        f"  {summary['dropped']:,} rows dropped for a missing id or rating; "
        f"{summary['repeats']:,} repeated ratings merged",
        f"  {summary['validation_ratings']:,} held out for validation; {summary['shards']} shards",
    ]
    sides = (("user", inputs.users, "raters"), ("item", inputs.items, "rated_items"))
    for side, table, rated in sides:
        if table:
            lines.append(
                f"{side.title()}s: {table.name} ({table.how}): describes {summary[f'{rated}_described']:,} of the "
                f"{summary[rated]:,} {side}s with ratings; {summary[f'{side}s'] - summary[rated]:,} more have none"
            )
            lines += [f"  {column}: {note}" for column, note in summary[f"{side}_attributes"].items()]
    for side, kernel in (("User", inputs.user_kernel), ("Item", inputs.item_kernel)):
        if kernel:
            lines.append(f"{side} kernel: {kernel.name} ({kernel.how})")
    return "\n".join(lines)
