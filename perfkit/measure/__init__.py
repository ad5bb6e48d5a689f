"""The parent's side of measuring: schedule, worker handles, stopping, revisions."""
