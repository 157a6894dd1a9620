"""What a leader that stops without a word costs the clients of its followers."""

from collections.abc import Generator, Sequence

from harness import Lab, wait_for
from harness.load import repeating

from .rig import DEFAULTS, SteadyWriter, purge

WRITE_GAP = 0.005


def freeze_leaders(lab: Lab, times: int) -> Generator[tuple[float, int], None, None]:
    """Gives the longest pause and the dropped connections of each freeze."""
    ensemble = lab.ensemble(config=DEFAULTS).start()
    writers = [SteadyWriter(member, WRITE_GAP) for member in ensemble.members]
    with repeating(*(writer.write for writer in writers)):
        for _ in range(times):
            wait_for_writes(writers, 200)
            leader = ensemble.leader()
            others = [writer for writer in writers if writer.server is not leader]
            epoch, drops = max(w.epoch for w in writers), sum(w.drops for w in others)
            for writer in others:
                writer.longest_pause = 0
            leader.pause()
            try:
                wait_for_epoch_after(others, epoch)
                cost = max(w.longest_pause for w in others), sum(w.drops for w in others) - drops
            finally:
                leader.resume()
            yield cost
            wait_for_epoch_after(writers, epoch)
            for member in ensemble.members:
                purge(member)


def wait_for_writes(writers: Sequence[SteadyWriter], count: int) -> None:
    goals = {writer: writer.writes + count for writer in writers}
    wait_for(lambda: all(w.writes >= goal for w, goal in goals.items()), "writes on every member")


def wait_for_epoch_after(writers: Sequence[SteadyWriter], epoch: int) -> None:
    wait_for(lambda: all(writer.epoch > epoch for writer in writers), "writes under a new leader")
