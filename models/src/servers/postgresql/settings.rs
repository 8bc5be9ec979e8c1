//! The run-time parameters that SET, SHOW and `set_config` reach.

use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::types::{Type, text};
use crate::sql::ErrorCode;
use crate::sql::sqlstate::{INVALID_PARAMETER, UNDEFINED_OBJECT};
use crate::sql::tree::Isolation;

const UNITS: [(&str, u64); 5] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("min", 60_000),
    ("s", 1000),
    ("ms", 1),
];

#[derive(Clone, Copy)]
enum Kind {
    Duration,
    Flag,
    Level,
    /// Any value changes nothing that is modelled.
    Inert,
    /// The model follows only its default, and these other spellings of it.
    Fixed(&'static [&'static str]),
}

#[rustfmt::skip]
const KNOWN: [(&str, &str, Kind); 19] = [
    ("lock_timeout", "0", Kind::Duration),
    ("statement_timeout", "0", Kind::Duration),
    ("deadlock_timeout", "1s", Kind::Duration),
    ("idle_in_transaction_session_timeout", "0", Kind::Duration),
    ("idle_session_timeout", "0", Kind::Duration),
    ("default_transaction_isolation", "read committed", Kind::Level),
    ("default_transaction_read_only", "off", Kind::Flag),
    ("default_transaction_deferrable", "off", Kind::Flag),
    ("application_name", "", Kind::Inert),
    ("client_min_messages", "notice", Kind::Inert),
    ("extra_float_digits", "1", Kind::Inert),
    ("work_mem", "4MB", Kind::Inert),
    ("jit", "on", Kind::Inert),
    ("synchronous_commit", "on", Kind::Inert),
    ("transaction_timeout", "0", Kind::Fixed(&[])),
    ("search_path", "\"$user\", public", Kind::Fixed(&["public", "$user,public"])),
    ("timezone", "UTC", Kind::Fixed(&["GMT", "Etc/UTC"])),
    ("client_encoding", "UTF8", Kind::Fixed(&["UTF-8", "unicode"])),
    ("standard_conforming_strings", "on", Kind::Fixed(&[])),
];

/// Those that differ from their defaults, as SHOW gives them.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Settings(BTreeMap<SmolStr, SmolStr>);

fn known(name: &str) -> Option<(&'static str, Kind)> {
    KNOWN
        .iter()
        .find(|(own, ..)| *own == name)
        .map(|(_, default, kind)| (*default, *kind))
}

/// Whether it only steers the planner. The model tries each plan anyway.
fn is_of_the_planner(name: &str) -> bool {
    name.starts_with("enable_")
        || name.ends_with("_cost")
        || name.contains("parallel")
        || name == "plan_cache_mode"
}

fn millis(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor = if unit.is_empty() {
        1
    } else {
        UNITS.iter().find(|(name, _)| *name == unit)?.1
    };
    let millis = (number.trim().parse::<f64>().ok()? * factor as f64).round_ties_even();
    (0.0..=f64::from(i32::MAX))
        .contains(&millis)
        .then_some(millis as u64)
}

pub fn level(text: &str) -> Result<Isolation, ErrorCode> {
    Isolation::named(&text.replace(' ', "-")).ok_or(INVALID_PARAMETER)
}

pub fn level_name(level: Isolation) -> SmolStr {
    level.name().to_lowercase().replace('-', " ").into()
}

pub fn flag(written: &str) -> Result<bool, ErrorCode> {
    text::read(written, Type::Bool)
        .map(|truth| truth.is_true())
        .or(Err(INVALID_PARAMETER))
}

pub fn flag_name(is_on: bool) -> SmolStr {
    if is_on { "on" } else { "off" }.into()
}

impl Settings {
    /// With no value, back to the default. A name with a dot is the application's own.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), ErrorCode> {
        let (default, kind) = match known(name) {
            Some(found) => found,
            None if name == "all" && value.is_none() => {
                self.0.retain(|name, _| name.contains('.'));
                self.0
                    .values_mut()
                    .for_each(|value| *value = SmolStr::default());
                return Ok(());
            }
            None if name.contains('.') => {
                self.0.insert(name.into(), value.unwrap_or_default().into());
                return Ok(());
            }
            None if is_of_the_planner(name) => return Ok(()),
            None => return Err(ErrorCode::ODD_SETTING),
        };
        let value = value.unwrap_or(default);
        let shown = match kind {
            Kind::Duration => {
                let millis = millis(value.trim()).ok_or(INVALID_PARAMETER)?;
                let unit = UNITS
                    .iter()
                    .find(|(_, factor)| millis > 0 && millis % factor == 0);
                unit.map_or("0".into(), |(unit, factor)| {
                    format_smolstr!("{}{unit}", millis / factor)
                })
            }
            Kind::Flag => flag_name(flag(value)?),
            Kind::Level => level_name(level(value)?),
            Kind::Inert => value.to_smolstr(),
            Kind::Fixed(others)
                if others
                    .iter()
                    .chain([&default])
                    .any(|same| same.eq_ignore_ascii_case(value)) =>
            {
                default.into()
            }
            Kind::Fixed(_) => return Err(ErrorCode::ODD_SETTING),
        };
        if shown == default {
            self.0.remove(name);
        } else {
            self.0.insert(name.into(), shown);
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<SmolStr, ErrorCode> {
        let value = self
            .0
            .get(name)
            .cloned()
            .or_else(|| Some(known(name)?.0.into()));
        value.ok_or(if name.contains('.') {
            UNDEFINED_OBJECT
        } else {
            ErrorCode::ODD_SETTING
        })
    }

    /// `None` if there is no limit.
    pub fn limit(&self, name: &str) -> Option<Duration> {
        millis(self.0.get(name)?).map(Duration::from_millis)
    }

    pub fn deadlock_timeout(&self) -> Duration {
        self.limit("deadlock_timeout")
            .unwrap_or(Duration::from_secs(1))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn default_isolation(&self) -> Isolation {
        let set = self
            .0
            .get("default_transaction_isolation")
            .and_then(|name| level(name).ok());
        set.unwrap_or(Isolation::ReadCommitted)
    }
}
