"""The first step of a command: load its settings, and log as they say."""

from pathlib import Path
from typing import Any

from imbframe.daemon import logs
from imbframe.daemon.settings import Settings, load_settings


def command_settings(config: Path | None, **flags: Any) -> Settings:
    """The settings, whose log level and whose secrets apply to the log from now on."""
    settings = load_settings(config, **flags)
    logs.configure("bare", settings.log_level, settings.secrets)
    return settings
