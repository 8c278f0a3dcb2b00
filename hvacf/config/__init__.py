"""Typed settings, with their defaults and descriptions. An unknown key is an error."""

from hvacf.config.loading import load_settings
from hvacf.config.settings import Settings

__all__ = ["Settings", "load_settings"]
