"""shapiq's `InteractionValues`."""

from xstab.metrics.scores import UNSTATED, Class, PeerObject, Scores, as_numbers, unreadable


def read(source: PeerObject) -> dict[Class, Scores]:
    if not hasattr(source, "get_n_order_values"):
        raise unreadable(source)
    if source.max_order != 1:
        raise ValueError(
            f"These shapiq values go up to order {source.max_order}, and their first order leaves the interactions "
            "out. Explain with max_order=1, or pass values.get_n_order_values(1) to compare main effects only."
        )
    values = as_numbers(source.get_n_order_values(1))
    return {UNSTATED: Scores(values, total=source.baseline_value + values.sum())}
