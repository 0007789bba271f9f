"""Every format of saved estimators after the first, each as the steps that lead to it from the one before.

Whatever changes a stored field adds a step here, such as `migration.add("noise.floor")`. A released format is closed:
the first change after a release opens the next one.
"""

from thetahat.kernels import migration

MIGRATIONS: dict[int, list[migration.Step]] = {
    2: [
        # In order: each step sees the names that the one before it left.
        migration.add("gram"),  # now also without `diagnostics`, where learning needs it
        migration.add("state_space"),
        migration.add("fit.trend"),
        migration.add("fit.lags_behind"),
        *map(migration.add, ("audit", "archive", "felt", "holding", "sensor_lag", "whitening")),
        migration.add("audit.done", 1),  # what was trusted stays so until the first audit
        *(migration.add(f"change.{name}") for name in ("idle_windows", "idle_seconds", "learned_at", "idle_score")),
        *(migration.add(f"change.{name}") for name in ("idle_information", "unconfirmed", "recent_score", "unnamed")),
        *(migration.add(f"change.{name}") for name in ("recent_information", "blamed", "former", "former_variance")),
        *map(migration.add, ("clock.pause", "clock.paused_at", "clock.pauses", "counts.unlearned")),
        *map(migration.add, ("sensors.sentinel", "sensors.rejected", "sensors.dropouts")),
        migration.add("observer.fastest"),
        # `oe` and `bj` had a channel of noise for each input.
        *(migration.resize(f"noise.{name}", migration.by_ends) for name in ("ratio", "curvature", "owner")),
        migration.resize("noise.direction", migration.as_new),
        migration.resize("observer.covariance"),
        migration.resize("observer.sensitivity", migration.by_columns),
        migration.resize("kalman.covariance", migration.as_square),
        migration.add("drift.lead"),
        migration.add("kalman.error_size"),
    ],
}
