"""Whether a new version predicts the same outcomes as the live one."""

from widerank.errors import quoted
from widerank.features.spec import Head, Spec, fold
from widerank_export.schema.added_columns import PREFIX


def other_label(new: Spec, live: Spec) -> str | None:
    """What differs, if anything. Heads may be added, but the first must stay first."""
    first, *others = live.heads
    is_feedback = _is_dataset(new) and not new.positive
    if not _is_same(new.heads[0], first, is_feedback):
        return (
            f"it predicts {_target(new.heads[0])}, and the live version predicts {_target(first)}"
        )
    for head in others:
        if not any(_is_same(other, head, is_feedback) for other in new.heads[1:]):
            return f"it does not predict {_target(head)}, as the live version does"
    return None


def _is_dataset(spec: Spec) -> bool:
    """Whether the log came from `widerank dataset`."""
    names = {fold(name).removeprefix(PREFIX) for name in spec.left_out}
    return {"request_id", "version", "score"} <= names


def _is_same(new: Head, live: Head, is_feedback: bool) -> bool:
    """`widerank dataset` writes a served label as 0 or 1, by default under the name `label`."""
    if new.is_amount != live.is_amount:
        return False
    if is_feedback and fold(new.name).removeprefix(PREFIX) in ("label", fold(live.name)):
        return True
    return fold(new.name) == fold(live.name) and _rule(new) == _rule(live)


def _rule(head: Head) -> set[str]:
    """Equal for rules that differ only in spelling, such as `=buy|cart` and `cart | Buy`."""
    rule = "".join((head.positive or "").casefold().split()).lstrip("=")
    sign = "!=" if rule.startswith("!=") else ""
    return {sign + value for value in rule.removeprefix(sign).split("|")}


def _target(head: Head) -> str:
    name = "the amount " * head.is_amount + quoted(head.name)
    return name + (f" by the rule {quoted(head.positive)}" if head.positive else "")
