"""Makes engines of a repository's versions, and remembers why it refused any."""

from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from widerank.errors import BucketError, RepositoryError, WiderankError
from widerank.features.spec import Spec
from widerank.ranking.engine import Engine, EngineOptions
from widerank.repository.manifest import FILE_NAME, Manifest, read_manifest
from widerank.repository.repository import Repository
from widerank.scheduling.warmup import WarmEngine
from widerank.serving.observer import Observer
from widerank.serving.sources import ModelSource
from widerank.snapshot import Stamp, stamp
from widerank.telemetry.logs import model_log

if TYPE_CHECKING:
    from widerank.store.store import Store

_RETRY_SECONDS = 300  # Even with its files unchanged: the cause may have been this host's.
_BUCKET_RETRY_SECONDS = 1


@dataclass(frozen=True)
class _Refused:
    reason: str
    files: dict[Path, Stamp]
    at: float
    pause: float
    """The seconds until the next attempt."""
    by_bucket: bool


class Loader:
    """For one thread at a time."""

    def __init__(
        self,
        repository: Repository,
        options: EngineOptions,
        store: "Store | None",
        observer: Observer,
        source: ModelSource,
    ) -> None:
        self._log = model_log(__name__, source.given_name)
        self._source = source
        self._repository = repository
        self._options = options
        self._store = store
        self._observer = observer
        self._refused: dict[int, _Refused] = {}
        self._manifests: dict[int, tuple[Stamp, Manifest]] = {}

    def engine(self, number: int) -> WarmEngine:
        """A verified, warm engine with the live items and signals. Raises the reason if it is
        refused. It is then tried again when its files change, as they do while it is copied."""
        folder = self._source.path / str(number)
        files = {path: stamp(path) for path in folder.rglob("*")}
        earlier = self._refused.get(number)
        if earlier and earlier.files == files and monotonic() - earlier.at < earlier.pause:
            raise RepositoryError(earlier.reason)
        try:
            engine = self._load(number)
        except Exception as error:  # Whatever a version holds, the worker must go on serving.
            known = isinstance(error, WiderankError)
            reason = str(error) if known else f"{folder} cannot be loaded ({error!r:.300})"
            by_bucket = isinstance(error, BucketError)
            pause = self._pause(earlier, by_bucket)
            self._refused[number] = _Refused(reason, files, monotonic(), pause, by_bucket)
            raise RepositoryError(reason) from error
        self._refused.pop(number, None)
        precision, provider = engine.model.precision, self._options.provider
        self._log.info("version %d is loaded: %s on %s", number, precision, provider)
        return engine

    def awaits_bucket(self, number: int) -> bool:
        """Whether the version was refused only because it could not be downloaded."""
        return number in self._refused and self._refused[number].by_bucket

    def specs(self) -> dict[int, Spec]:
        """`Repository.specs`, reading only the manifests that have changed."""
        found = self._repository.manifests(self._manifest)
        self._manifests = {n: cached for n, cached in self._manifests.items() if n in found}
        self._observer.contracts = tuple(m.contract for m in found.values())
        return self._repository.specs(found)

    def check_unchanged(self, engine: Engine) -> None:
        """Raises if another model has taken its number, as in a repository made afresh."""
        try:
            manifest = self._manifest(engine.number)
        except RepositoryError:
            return
        if manifest.created != engine.version.manifest.created:
            raise RepositoryError(
                f"{engine.version.folder} was replaced after it was loaded; restart the server"
            )

    def _pause(self, earlier: _Refused | None, by_bucket: bool) -> float:
        """A mirror does not show when a bucket's files change. So a version in a bucket is tried
        again soon, and less and less often if the fault is its own."""
        if not self._source.url:
            return _RETRY_SECONDS
        if by_bucket or not earlier:
            return _BUCKET_RETRY_SECONDS
        return min(2 * earlier.pause, _RETRY_SECONDS)

    def _manifest(self, number: int) -> Manifest:
        """Read only when the file is new, and kept without its bulky parts."""
        folder = self._source.path / str(number)
        written = stamp(folder / FILE_NAME)
        if number not in self._manifests or self._manifests[number][0] != written:
            whole = read_manifest(folder)
            brief = Manifest(
                created=whole.created, model=whole.model, spec=whole.spec, contract=whole.contract
            )
            self._manifests[number] = (written, brief)
        return self._manifests[number][1]

    def _load(self, number: int) -> WarmEngine:
        version = self._repository.open(number)
        engine = WarmEngine(version, self._options)
        if self._store:
            self._store.items.attach(engine)
        self._observer.signals.attach(engine)
        return engine
