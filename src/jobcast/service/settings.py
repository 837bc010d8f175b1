"""The service's settings: flags first, then `JOBCAST_*` variables, then one TOML file, then these defaults."""

import hmac
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from jobcast.core.backtests import Target
from jobcast.core.errors import InputError, UsageError, file_errors
from jobcast.core.reading import ReadOptions
from jobcast.core.systems import SYSTEM_NAME
from jobcast.service.extensions import feed_kinds

SystemName = Annotated[str, Field(pattern=f"^{SYSTEM_NAME}$")]
Timezone = Annotated[str, AfterValidator(lambda name: ReadOptions(timezone=name).timezone)]
Token = Annotated[SecretStr, Field(min_length=16)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class RequestLimits(_Section):
    body_bytes: PositiveInt = 64 * 1024
    report_bytes: PositiveInt = 16 * 1024**2  # An agent's report, as it is sent.
    list_length: PositiveInt = 100  # Of jobs, queues or systems in one request.
    page_length: PositiveInt = 1000
    requests_per_minute: int = Field(default=1200, ge=0)  # From one client to one web process. Zero lifts the limit.


class Privacy(_Section):
    private: bool = False
    trusted_proxies: tuple[IPvAnyNetwork, ...] = ()
    identity_header: str = Field(default="X-Remote-User", pattern=r"^[A-Za-z0-9-]+$")

    @model_validator(mode="after")
    def _has_a_proxy(self) -> Self:
        if self.private and not self.trusted_proxies:
            raise ValueError("private mode needs trusted_proxies, or nobody could read anything")
        return self


class SystemSettings(_Section):
    feed: str = "agent"
    title: str | None = None
    timezone: Timezone | None = None  # Of the logs that are imported, where their times have none.
    token: Token | None = None  # Lets an agent write this system, and no other.
    model: str = "default"  # Of waits.
    poll_s: PositiveFloat = 60
    stale_after_s: PositiveFloat = 600
    slurm_conf: Path | None = None
    config_file: Path | None = None  # That of any other scheduler.
    accounting_logs: Path | None = None
    url: str | None = Field(default=None, pattern="^https?://[^@]+$")
    user: str | None = None
    jwt: SecretStr | None = None
    jwt_file: Path | None = None  # Read before each call, so that it can be renewed.
    ca_file: Path | None = None
    private_data: frozenset[Literal["jobs", "partitions"]] | None = None  # Beyond what the feed reports.
    hidden_partitions: frozenset[str] = frozenset()  # Likewise.
    path: Path | None = None  # A GLUE2 file, or a folder of them.

    @model_validator(mode="after")
    def _has_what_its_feed_needs(self) -> Self:
        if self.model != "default":
            from jobcast.waits.models.table import check_model  # It loads the models' libraries.

            check_model(Target.WAIT, self.model)
        if self.feed not in (kinds := feed_kinds()):
            raise ValueError(f"the feed must be one of {', '.join(kinds)}")
        for need in kinds[self.feed].needs:
            if not any(getattr(self, name) for name in need.split(" or ")):
                raise ValueError(f"the feed {self.feed} needs {need}")
        return self


_UNLISTED = SystemSettings.model_construct()


class WatchSettings(_Section):
    tokens: dict[SystemName, Token] = {}  # Each posts task events, and reads the jobs that it posted.
    retention_days: PositiveFloat = 7
    job_bytes: PositiveInt = 32 * 1024**2
    token_bytes: PositiveInt = 512 * 1024**2

    def holder_of(self, token: str) -> str | None:
        return next((name for name, known in self.tokens.items() if _is_token(token, known)), None)


class Broker(_Section):
    host: str
    port: int | None = Field(default=None, ge=1, le=65535)  # 5671, or 5672 without TLS.
    vhost: str = "infopub"
    user: str
    password: SecretStr
    tls: bool = True
    ca_file: Path | None = None
    certificate_file: Path | None = None  # With its key, for brokers that ask for one.
    queue_prefix: str = "jobcast"


class _Storage(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="JOBCAST_", env_nested_delimiter="__", extra="ignore", frozen=True, hide_input_in_errors=True
    )

    database: SecretStr = SecretStr("jobcast.sqlite")


Loaded = TypeVar("Loaded", bound=_Storage)


class ServiceSettings(_Storage):
    model_config = SettingsConfigDict(extra="forbid")

    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    path_prefix: str = Field(default="", pattern=r"^(/[A-Za-z0-9._~-]+)*$")
    title: str = "jobcast"
    karnak_timezone: Timezone = "America/Chicago"  # Of the times in Karnak's plain text.
    workers: PositiveInt = 1
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    refresh_s: PositiveFloat = 30
    retention_days: PositiveFloat | None = None
    limits: RequestLimits = RequestLimits()
    privacy: Privacy = Privacy()
    watch: WatchSettings = WatchSettings()
    amqp: Broker | None = None
    systems: dict[SystemName, SystemSettings] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.amqp is None and any(system.feed == "amqp" for system in self.systems.values()):
            raise ValueError("the feed amqp needs an [amqp] section")
        tokens = [system.token.get_secret_value() for system in self.systems.values() if system.token]
        if len(set(tokens)) < len(tokens):
            raise ValueError("each system needs a token of its own")
        tokens += [token.get_secret_value() for token in self.watch.tokens.values()]
        if len(set(tokens)) < len(tokens):
            raise ValueError("each watch token must differ from every other token")
        return self

    def system(self, name: str) -> SystemSettings:
        """One that is only in the database has the defaults."""
        return self.systems.get(name) or _UNLISTED

    def serves(self, system: str) -> bool:
        """Where the settings name no system, all in the database are served."""
        return not self.systems or system in self.systems

    def may_write(self, system: str, token: str) -> bool:
        return _is_token(token, self.system(system).token)


def _is_token(given: str, known: SecretStr | None) -> bool:
    return known is not None and hmac.compare_digest(known.get_secret_value().encode(), given.encode(errors="replace"))


def load_settings(path: Path | None = None, **flags: Any) -> ServiceSettings:
    """Without a path, the file is the one that `JOBCAST_CONFIG` names, if any. Flags that are None were not given."""
    return _load(ServiceSettings, path, {name: value for name, value in flags.items() if value is not None})


class _ImportSettings(_Storage):
    systems: dict[str, dict[str, Any]] = {}


def load_import_settings(path: Path | None, system: str) -> tuple[str, str | None]:
    """The database and the system's time zone alone, for a command that has none of the feeds' secrets."""
    settings = _load(_ImportSettings, path, {})
    zone = settings.systems.get(system, {}).get("timezone")
    return settings.database.get_secret_value(), zone and str(zone)


def _load(kind: type[Loaded], path: Path | None, flags: dict[str, Any]) -> Loaded:
    path = path or (Path(named) if (named := os.environ.get("JOBCAST_CONFIG")) else None)
    in_file = _read_toml(path) if path else {}

    class Layered(kind):  # type: ignore[valid-type, misc]
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *_: PydanticBaseSettingsSource, **sources: PydanticBaseSettingsSource
        ) -> tuple[Any, ...]:
            return sources["init_settings"], sources["env_settings"], lambda: in_file

    try:
        layered = Layered(**flags)
        return kind.model_construct(layered.model_fields_set, **dict(layered))
    except SettingsError as error:
        raise UsageError(f"a JOBCAST_ variable is wrong: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(
            ": ".join(filter(None, [str(path or "settings"), place, cause.removeprefix("Value error, ")]))
        ) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with file_errors(path):
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(str(path), f"this is not TOML: {error}") from None
