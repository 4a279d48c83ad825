"""Errors meant for people: each names its cause and its cure, and is shown without a traceback."""


class ShardwiseError(Exception):
    """The run failed. Finished work is kept, so the same command resumes it."""

    exit_status = 1


class InputError(ShardwiseError):
    """The arguments, the recipe or the input cannot be used as they are."""

    exit_status = 2


class DamagedSource(ShardwiseError):
    """A source is cut short or corrupt, so the records that it held cannot be counted."""

    def __init__(self, uri: str, cause: str) -> None:
        super().__init__(uri, cause)
        self.uri = uri
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.uri} is damaged: {self.cause}. "
            "Replace the file, or leave it out with --set read.skip_damaged=true."
        )
