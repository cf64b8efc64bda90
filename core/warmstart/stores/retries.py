"""The one policy by which the core retries a request to a store."""

import tenacity

_LONGEST_PAUSE_SECONDS = 0.5


def retrying(error: type[Exception], attempts: int, first_pause: float) -> tenacity.Retrying:
    """Retries on `error` after random pauses that double, and raises the last error when the attempts are used up."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(error),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_random_exponential(first_pause, min=first_pause / 2, max=_LONGEST_PAUSE_SECONDS),
        reraise=True,
    )
