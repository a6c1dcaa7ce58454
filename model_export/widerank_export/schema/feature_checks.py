"""Refuses a config that does not fit the log, or the version that a warm start continues."""

from widerank.errors import InputError, quoted
from widerank.features.spec import Kind, Spec, fold
from widerank_export.formats.files import missing_column
from widerank_export.schema.config import DataConfig
from widerank_export.schema.log import Log
from widerank_export.schema.selection import check_patterns, is_allowed, matches


def check_names(
    columns: dict[str, str], log: Log, config: DataConfig, previous: Spec | None
) -> None:
    known = {*columns, *map(fold, previous.names() if previous else ())}
    ids = {fold(name): side for side, name in log.roles.ids.items()}
    for setting, names in (("--ignore", config.ignore), ("[features]", config.features)):
        for name in names:
            if fold(name) not in known:
                remedy = f"correct it in {setting}"
                raise missing_column(str(log.sources[0].path), [*columns.values()], name, remedy)
    check_patterns(
        config,
        [*columns.values(), *(previous.names() if previous else ())],
        str(log.sources[0].path),
    )
    for name in (*config.features, *config.only, *config.category):
        settings = config.settings(name)
        if side := ids.get(fold(name)):
            if settings.kind not in (None, Kind.CATEGORY) or settings.side not in (None, side):
                raise InputError(
                    f"{quoted(name)} is the {side} id, so it is a category on the {side} side; "
                    "remove its kind and side from the config"
                )
        elif fold(name) in map(fold, log.roles.names()):
            raise InputError(
                f"{quoted(name)} is the label, time, weight, position or group, so it is no "
                "feature; remove it from the features"
            )


def check_unchanged(previous: Spec, columns: dict[str, str], log: Log, config: DataConfig) -> None:
    roles = set(map(fold, log.roles.names()))
    remedy = "train without --warm-start to change the features"
    for feature in previous.features:
        key, settings = fold(feature.name), config.settings(feature.name)
        start = f"the version to start from has the feature {quoted(feature.name)}"
        if key not in columns and not previous.id_column(feature.side):
            raise InputError(f"{start}, which the log lacks; add the column, or {remedy}")
        if key in (fold(head.name) for head in log.roles.heads):
            raise InputError(f"{start}, so that column cannot become a head; {remedy}")
        is_id = feature.name in (previous.user_id, previous.item_id)
        is_dropped = key in roles or not is_allowed(feature.name, config)
        if key in map(fold, config.ignore) or (is_dropped and not is_id):
            raise InputError(f"{start}, which is now left out; {remedy}")
        kind = Kind.CATEGORY if matches(feature.name, config.category) else settings.kind
        if kind not in (None, feature.kind) or settings.side not in (None, feature.side):
            raise InputError(f"{start} as a {feature.side} {feature.kind}; {remedy}")
