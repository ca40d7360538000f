"""How a long command reports its progress without printing."""

from typing import Protocol


class Progress(Protocol):
    """Receives news of work that is under way. Several threads may call it at once.

    A `subject` is what is being worked on, usually a cell's id. The command line has the
    implementations.
    """

    def announce(self, text: str) -> None:
        """Say something of the whole run, in whole sentences that stay on the screen."""

    def step(self, subject: str, doing: str) -> None:
        """Report that the subject has reached a new step, such as "auditing"."""

    def line(self, text: str, subject: str = "") -> None:
        """Pass on one line of output from the subject's current step."""

    def warn(self, subject: str, text: str) -> None:
        """Tell the user of something now, since they may not want to wait for the end."""

    def done(self, subject: str, outcome: str) -> None:
        """Report that work on the subject has ended, with an outcome such as "built"."""
