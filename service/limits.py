"""Limits that are part of the protocol. Those that depend on the machine are in `settings`."""

MESSAGE_BYTES = 16 << 20
SPEC_BYTES = 1 << 20
UPLOAD_BYTES = 512 << 20  # twice the largest state, which leaves room for its history
CHECKPOINT_BYTES = 512 << 20
BLOCK_ROWS = 250_000
BLOCK_VALUES = 4_000_000
CURSOR_BYTES = 4096
CURSOR_DEPTH = 16
FLEET_PARTS = 100_000
FORECAST_ROWS, FORECAST_SECONDS = 100_000, 30.0
PAGE_SESSIONS = NEW_SESSIONS = 10_000
PAGE_BYTES = 8 << 20
NEW_SESSIONS_BYTES = 3 << 20
RESPONSE_VALUES = 250_000
SESSION_ID = r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}"

# Past any of these a feed is not read from until the server has caught up.
UNCOMMITTED_BYTES = 32 << 20
UNLEARNED_BYTES = 4 << 20
UNLEARNED_JOBS = 16
UNLEARNED_SECONDS = 1.0
UNSENT_BYTES = 8 << 20
