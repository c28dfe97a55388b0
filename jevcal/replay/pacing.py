"""One cool-down for all workers, and the judgement that a service is dead."""

from jevcal.replay.client import CallError

FIRST_PAUSE = 0.5  # Seconds. Each further round of failures doubles it.
ROUNDS = 6
ROUNDS_WHEN_RATE_LIMITED = 9  # Enough to outlast a limit per minute.
LONGEST_PAUSE = 30.0
SILENCE = 25.0  # Seconds of calls that time out, after which more rounds are not worth the wait.
PATIENCE = 150.0  # The longest that a server may keep us waiting without one reply.


class Pacing:
    """Times are seconds on any one clock.

    Calls that were in flight together and failed together count as one round, so the wait for a
    dead service does not depend on the concurrency.
    """

    def __init__(self) -> None:
        self.resume_at = 0.0
        self._rounds = 0
        self._round_ended = 0.0
        self._failing_since = 0.0

    def replied(self) -> None:
        self._rounds = 0

    def failed(self, error: CallError, started: float, now: float) -> bool:
        """Push back `resume_at`, and say whether the service is worth another try."""
        if not self._rounds:
            self._failing_since = started
        if not self._rounds or started >= self._round_ended:
            self._rounds += 1
            self._round_ended = now
        overloaded = error.status in (429, 529)
        if error.wait is not None:
            pause = error.wait
        elif self._rounds == 1:
            # A lone server error is no reason to hold up the other workers.
            pause = FIRST_PAUSE if overloaded else 0.0
        else:
            pause = min(FIRST_PAUSE * 2 ** (self._rounds - 2), LONGEST_PAUSE)
        waited = now - self._failing_since
        if (
            self._rounds >= (ROUNDS_WHEN_RATE_LIMITED if error.status == 429 else ROUNDS)
            or (error.status is None and self._rounds >= 3 and waited >= SILENCE)
            or (self._rounds > 1 and waited + pause > PATIENCE)
            or pause > PATIENCE
        ):
            return False
        self.resume_at = max(self.resume_at, now + pause)
        return True
