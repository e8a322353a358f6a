"""The tensor data layer."""

from ._native import *  # noqa: F403
