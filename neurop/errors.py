"""The errors that are a user's to mend. The command line prints them as one line."""


class InputError(ValueError):
    """A bad argument, setting or file. The message names the cause and, where there is one, the cure."""


class NumericalError(ArithmeticError):
    """A solver did not converge, or training produced a loss that is not finite."""
