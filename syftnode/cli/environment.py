"""Options from environment variables: `--job-seconds` is also SYFTNODE_JOB_SECONDS. A flag wins over its variable."""

import argparse
import os
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from syftnode.cli.terminal import redacted
from syftnode.node.settings import VARIABLE_PREFIX

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings: list[tuple[argparse.Action, bool]] = []

    def add_setting(self, flag: str, **options: Any) -> None:
        """An option that a variable can give too. For one that may be repeated, commas separate the values."""
        self._settings.append((self.add_argument(flag, **options), options.get("action") == "append"))

    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))  # It quotes a misplaced argument, which may be a link.

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        if self._settings and args is not None:
            args = list(args)
            args = [*self._from_variables({word.partition("=")[0] for word in args}), *args]
        return super().parse_known_args(args, namespace)

    def _from_variables(self, flags: set[str]) -> Iterator[str]:
        given = {action.dest for action, _ in self._settings if action.option_strings[0] in flags}
        for action, repeated in self._settings:
            flag = action.option_strings[0]
            name = VARIABLE_PREFIX + flag.removeprefix("--").replace("-", "_").upper()
            value = os.environ.get(name, "").strip()
            if not value or action.dest in given:
                continue
            if action.nargs != 0:
                yield from (f"{flag}={each.strip()}" for each in (value.split(",") if repeated else [value]))
            elif value.lower() in _YES:
                yield flag
            elif value.lower() not in _NO:
                self.error(f"{name} must be 1 or 0")
