"""The failures that users can act on. Anything else that escapes is a bug."""


class JevcalError(Exception):
    """Base of every error that jevcal raises on purpose."""

    exit_code = 2


class InputError(JevcalError, ValueError):
    """Bad usage or input. The message names the place, the cause and the fix."""


class StaleAnswersError(InputError):
    """The recorded answers were given to other wording than the policy's."""


class EvidenceError(JevcalError):
    """The input is readable, but too thin to answer from."""

    exit_code = 3
