"""Where Temporal and the database are, for the workspace at hand."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

LOCAL_STATE = ".flowbound"


class DevAddresses(BaseModel):
    """What a running `flowbound dev` leaves in its folder, so that other commands find it."""

    temporal_address: str
    temporal_ui_url: str
    public_url: str

    @staticmethod
    def path(folder: Path) -> Path:
        return folder / LOCAL_STATE / "dev.json"


class Settings(BaseSettings):
    """Each is read from the variable `FLOWBOUND_<NAME>`. Temporal's own `TEMPORAL_*` variables apply as well."""

    model_config = SettingsConfigDict(env_prefix="FLOWBOUND_", env_ignore_empty=True)

    database_url: SecretStr | None = None
    temporal_address: str | None = None
    temporal_ui_url: str | None = None
    public_url: str | None = None
    """Where people reach the pages. Links in notifications begin with it."""

    @classmethod
    def for_folder(cls, folder: Path) -> Self:
        """The environment's settings, with a `flowbound dev` that runs in `folder` taking precedence."""
        dev = DevAddresses.path(folder)
        settings = cls(**DevAddresses.model_validate_json(dev.read_bytes()).model_dump()) if dev.exists() else cls()
        if settings.database_url is None:
            settings.database_url = SecretStr(f"sqlite:///{folder.resolve() / LOCAL_STATE / 'flowbound.db'}")
        return settings
