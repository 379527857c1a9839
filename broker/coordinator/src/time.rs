//! Time as a coordinator is told it.

/// A reading of both clocks. Timeouts run on the steady one, so that setting the system's time
/// evicts nobody; what is stored uses the wall clock, which means the same after a restart.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub steady: Moment,
    pub wall_ms: i64,
}

/// Milliseconds on the steady clock, from an origin of the driver's choosing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub i64);

impl Moment {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn after(self, delay_ms: impl Into<i64>) -> Self {
        Self(self.0.saturating_add(delay_ms.into().max(0)))
    }

    pub fn rounded_up(self, resolution_ms: i64) -> Self {
        self.after((-self.0).rem_euclid(resolution_ms))
    }
}
