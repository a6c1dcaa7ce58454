"""The server's settings. Each is also a `WIDERANK_*` variable, which an option overrides."""

import ipaddress
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from widerank.errors import InputError
from widerank.paths import local_path
from widerank.runtime.cores import usable_cores
from widerank.serving.sources import ModelSource, model_sources, split_variable
from widerank.store.prefix import DEFAULT_PREFIX

MAX_BUDGET_MS = 60_000
_MOST_WORKERS = 16


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WIDERANK_", env_ignore_empty=True, frozen=True)

    models: Annotated[tuple[str, ...], NoDecode]
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    grpc_port: int | None = Field(None, ge=0, le=65535)
    path_prefix: str = ""
    workers: int | None = Field(None, ge=1)
    threads: int | None = Field(None, ge=1)
    budget_ms: float = Field(50, gt=0, le=MAX_BUDGET_MS)
    provider: Literal["cpu", "cuda"] = "cpu"
    precision: Literal["auto", "fp32"] = "auto"
    item_cache_mb: int = Field(2048, ge=0)
    redis_url: SecretStr | None = None
    redis_prefix: str = DEFAULT_PREFIX
    user_cache_mb: int = Field(64, ge=1)
    collect: str = ""
    log_dir: Path | None = None
    mirror_dir: Path | None = None
    drift: bool = True
    api_key: SecretStr | None = None
    keys_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    max_candidates: int = Field(10_000, ge=1)
    max_body_mb: int = Field(16, ge=1)
    read_timeout_s: float = Field(10, gt=0)
    # A proxy answers 502 if we close a connection as it reuses it. Google's keeps them for 600 s.
    keep_alive_s: int = Field(620, ge=1)
    drain_s: int = Field(1, ge=0)
    access_log: bool = True

    @field_validator("models", mode="before")
    @classmethod
    def _split_models(cls, models: object) -> object:
        return split_variable(str(models)) if isinstance(models, str | Path) else models

    @field_validator("path_prefix")
    @classmethod
    def _normalize_prefix(cls, prefix: str) -> str:
        """`ranker`, `/ranker` and `/ranker/` all give `/ranker`."""
        if not re.fullmatch(r"[\w.~/-]*", prefix, re.ASCII):
            raise ValueError("give a plain path, such as /ranker")
        return f"/{prefix.strip('/')}".rstrip("/")

    @classmethod
    def of(cls, **options: Any) -> Self:
        """The options that are not None, over the environment."""
        try:
            settings = cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if name == "models":
                raise InputError(
                    "name a model repository: `widerank serve MODELS`, or set WIDERANK_MODELS"
                ) from None
            option = f"--{name.replace('_', '-')}"
            raise InputError(f"{option} (or WIDERANK_{name.upper()}): {first['msg']}") from None
        for folder in filter(None, (settings.log_dir, settings.mirror_dir)):
            local_path(folder)
        for source in model_sources(settings.models, settings.mirror_dir):
            if source.url:  # A temporary folder is chosen here, once for all workers.
                settings = settings.model_copy(update={"mirror_dir": source.path.parent})
        return settings

    @cached_property
    def sources(self) -> tuple[ModelSource, ...]:
        """The default model is the first."""
        return model_sources(self.models, self.mirror_dir)

    @property
    def worker_count(self) -> int:
        """By default one for each core, since much of a request's work holds the GIL."""
        cores = 1 if self.provider == "cuda" else usable_cores()
        return self.workers or max(1, min(cores // (self.threads or 1), _MOST_WORKERS))

    @property
    def thread_count(self) -> int:
        """For a request that has its worker to itself. By default it may borrow a second core."""
        return self.threads or max(min(2, usable_cores()), self.threads_under_load)

    @property
    def threads_under_load(self) -> int:
        """While requests wait, a worker keeps to its share of the cores."""
        return self.threads or max(1, usable_cores() // self.worker_count)

    @property
    def collected(self) -> list[str]:
        return [name.strip() for name in self.collect.split(",") if name.strip()]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
