//! How much a statement and a run may cost. What needs more is refused, and never cut short.

use super::value::Value;

/// Of one text that an expression makes. MySQL goes on to `max_allowed_packet`, 64 MiB, but a search
/// could not copy that much in each of its runs.
pub const TEXT_BYTES: usize = 1 << 20;
/// Of one statement. A step is about what it costs to look at one row.
pub const STEPS: usize = 10_000_000;
pub const STEPS_PER_KEPT_VALUE: usize = 2;
const BYTES_PER_STEP: usize = 16;
/// Of all that a set-up writes, and of all that one run does.
pub const SETUP_BYTES: usize = 1 << 30;
pub const RUN_BYTES: usize = 1 << 27;

pub fn steps_to_copy(values: &[Value]) -> usize {
    values
        .iter()
        .map(|value| STEPS_PER_KEPT_VALUE + steps_to_read(value))
        .sum()
}

pub fn steps_to_read(value: &Value) -> usize {
    value.text_bytes() / BYTES_PER_STEP
}

/// Of looking for one text at each place of another.
pub fn steps_to_search(bytes: usize, other_bytes: usize) -> usize {
    bytes.saturating_mul(other_bytes) / (4 * BYTES_PER_STEP)
}
