//! True time, and what the two clocks of a node show.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Stands for a wait with no limit. No run lasts half as long.
pub const FOREVER: Duration = Duration::from_secs(5_000 * 365 * 24 * 3600);

/// Far beyond any run, yet small enough that sums of a few never overflow.
const MICROS_MAX: u64 = 1 << 58;

pub(crate) const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A duration in microseconds, the resolution of all simulated time.
#[inline]
pub fn micros(duration: Duration) -> u64 {
    let whole = duration.as_secs().saturating_mul(1_000_000);
    whole
        .saturating_add(u64::from(duration.subsec_micros()))
        .min(MICROS_MAX)
}

macro_rules! instant {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(u64);

        impl $name {
            /// From microseconds since this clock's zero.
            pub const fn from_micros(micros: u64) -> Self {
                Self(micros)
            }

            /// Microseconds since this clock's zero.
            pub const fn as_micros(self) -> u64 {
                self.0
            }

            /// Whole milliseconds since this clock's zero.
            pub const fn as_millis(self) -> u64 {
                self.0 / 1000
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;

            #[inline]
            fn add(self, duration: Duration) -> Self {
                Self(self.0.saturating_add(micros(duration)))
            }
        }

        /// The time from `earlier` to this, or zero if it is not earlier.
        impl Sub for $name {
            type Output = Duration;

            #[inline]
            fn sub(self, earlier: Self) -> Duration {
                Duration::from_micros(self.0.saturating_sub(earlier.0))
            }
        }
    };
}

instant! {
    /// True time since the run began. Models never see it; checkers and stories do.
    Time
}
instant! {
    /// A node's wall clock, counted from the Unix epoch. It can be offset, drift and jump.
    Wall
}
instant! {
    /// A node's monotonic clock. It can drift, but never jumps.
    Mono
}

impl Wall {
    /// What a true wall clock shows when a run begins: 2025-01-01T00:00:00Z.
    pub const START: Wall = Wall(1_735_689_600_000_000);
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}s", self.0 / 1_000_000, self.as_millis() % 1000)
    }
}

/// Both clocks of a node, read at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Now {
    /// The wall clock, which can be off or jump.
    pub wall: Wall,
    /// The monotonic clock, which can only drift.
    pub mono: Mono,
}

impl Now {
    /// What faultless clocks show this long into a run.
    pub fn after(elapsed: Duration) -> Now {
        Now {
            wall: Wall::START + elapsed,
            mono: Mono::default() + elapsed,
        }
    }
}

/// A moment on one of a node's clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Deadline {
    /// On the wall clock, so a jump moves it.
    Wall(Wall),
    /// On the monotonic clock.
    Mono(Mono),
}

impl Deadline {
    /// How long is left, by the clock that the deadline is on.
    pub fn left(self, now: Now) -> Duration {
        match self {
            Deadline::Wall(at) => at - now.wall,
            Deadline::Mono(at) => at - now.mono,
        }
    }
}

/// An inclusive range of durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The shortest.
    pub min: Duration,
    /// The longest.
    pub max: Duration,
}

impl Span {
    /// No time at all.
    pub const ZERO: Span = Span::exactly(Duration::ZERO);

    /// Always this long.
    pub const fn exactly(duration: Duration) -> Span {
        Span {
            min: duration,
            max: duration,
        }
    }

    /// From `min` to `max` milliseconds.
    pub const fn millis(min: u64, max: u64) -> Span {
        Span {
            min: Duration::from_millis(min),
            max: Duration::from_millis(max),
        }
    }
}

/// Shows a duration as a person would say it: `200us`, `22ms`, `5.1s`.
#[derive(Clone, Copy, Debug)]
pub struct Spoken(pub Duration);

impl fmt::Display for Spoken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = micros(self.0);
        let (thousandths, unit) = match micros {
            0 => return f.write_str("0s"),
            1..1000 => return write!(f, "{micros}us"),
            1000..1_000_000 => (micros / 100 * 100, "ms"),
            _ => (micros / 1000, "s"),
        };
        let number = format!("{}.{:03}", thousandths / 1000, thousandths % 1000);
        let number = number.trim_end_matches('0').trim_end_matches('.');
        write!(f, "{number}{unit}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_say_them() {
        let spoken = |micros| Spoken(Duration::from_micros(micros)).to_string();
        assert_eq!(
            [0, 200, 1_500, 20_000, 5_100_000, 30_000_000].map(spoken),
            ["0s", "200us", "1.5ms", "20ms", "5.1s", "30s"]
        );
    }

    #[test]
    fn huge_durations_saturate() {
        assert!(Wall::START + Duration::MAX + Duration::MAX > Wall::START);
    }
}
