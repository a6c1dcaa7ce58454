"""Sets up the mirrors of repositories that are in buckets."""

from typing import TYPE_CHECKING

from widerank.errors import RepositoryError
from widerank.repository.repository import Repository
from widerank.repository.storage import ROUTING_FILE
from widerank.repository.storage.mirror import Mirror
from widerank.serving.settings import Settings
from widerank.serving.sources import ModelSource, require_any

if TYPE_CHECKING:
    from widerank.store.vocabularies import VocabularyCache


def start_mirrors(settings: Settings) -> None:
    """Copy each bucket's routing before the workers start. Raises if there is nothing to serve."""

    def start(source: ModelSource) -> None:
        if source.url:
            problem = Mirror(source.url, source.path.parent).refresh(now=True)
            if problem and not (source.path / ROUTING_FILE).exists():
                raise RepositoryError(problem)
        else:
            Repository(source.path).live()

    require_any(settings.sources, start)


def vocabulary_cache(settings: Settings, source: ModelSource) -> "VocabularyCache | None":
    """A repository in a folder needs none: its files are as near as Redis is."""
    if not (source.url and settings.redis_url):
        return None
    from widerank.store.connection import Connection
    from widerank.store.vocabularies import VocabularyCache

    url = settings.redis_url.get_secret_value().strip()
    return VocabularyCache(Connection(url, prefix=settings.redis_prefix))
