"""Prints the scalars that TensorBoard's own reader finds in a folder, as CSV."""

import csv
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

# Without the purge, a step that was written twice is read twice.
events = EventAccumulator(sys.argv[1], purge_orphaned_data=False).Reload()
sys.stdout.reconfigure(encoding="utf-8")
csv.writer(sys.stdout).writerows(
    (tag, scalar.step, scalar.value, scalar.wall_time)
    for tag in sorted(events.Tags()["scalars"])
    for scalar in events.Scalars(tag)
)
