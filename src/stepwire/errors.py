"""The errors that stepwire raises. Library code raises them; only the command line prints and exits."""

from collections.abc import Iterator
from contextlib import contextmanager


class StepwireError(Exception):
    """Anything that stepwire can explain to its user."""

    exit_code = 1


class RunError(StepwireError):
    """The emulation started and could not finish."""


class InputError(StepwireError):
    """A scenario, flag or file is wrong. The message names the place and the fix."""

    exit_code = 2

    def __init__(self, message: str, key: tuple[str | int, ...] = ()) -> None:
        """`key` is the scenario's, like ("fabric", "nic", "rate"), where the error is about one."""
        super().__init__(message)
        self.key = key


class TooLargeError(InputError):
    """A valid scenario that is too large to emulate here, though it can be predicted."""


class PrerequisiteError(StepwireError):
    """This machine lacks something. The message lists each thing with its fix."""

    exit_code = 3


class SettingError(ValueError):
    """A wrong value, with its key relative to the settings that found it.

    The scenario loader turns this into an `InputError` with the file and line.
    """

    def __init__(self, key: tuple[str | int, ...] | str, problem: str) -> None:
        super().__init__(problem)
        self.key = (key,) if isinstance(key, str) else key


@contextmanager
def under(*key: str | int) -> Iterator[None]:
    """A `SettingError` from this block is about a setting inside this key."""
    try:
        yield
    except SettingError as error:
        raise SettingError((*key, *error.key), str(error)) from None
