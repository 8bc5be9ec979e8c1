//! `[params]`: named values that `--set` changes.

use std::cell::Cell;

use locklab_models::flow::sql_text::replace_placeholders;
use locklab_models::servers::mysql::Value;
use locklab_models::settings::{self, Setting, Settings, Size};

use super::flaw::{At, Flaw};
use super::syntax::{Scalar, Table, check_variable_name};

/// Settings that only built-in workloads read, so that a file may use their names.
const FREE_NAMES: [&str; 8] = [
    "capacity",
    "members",
    "rooms",
    "items",
    "cancels",
    "nested",
    "stay",
    "placement",
];
/// A larger number is an amount or a time, and not a count of things.
const LOWERED_MAX: i64 = 1000;

#[derive(Clone)]
struct Param {
    name: String,
    value: Value,
    /// It is a flag, or a step has it in a key, an argument or a duration. Lowering that would check another design.
    is_text: Cell<bool>,
}

/// The values in effect.
#[derive(Clone, Default)]
pub(super) struct Params(Vec<Param>);

impl Params {
    /// With no `settings`, each has the value that is written.
    pub fn read(written: &Table, settings: Option<&Settings>) -> Result<Params, Flaw> {
        let mut params = Params::default();
        for (name, default) in written {
            check_variable_name(name).map_err(|complaint| name.flaw(complaint))?;
            let is_setting = settings::ALL.iter().any(|(known, _)| known == &**name)
                && !FREE_NAMES.contains(&name.as_str());
            let is_variable = ["n", "now", "changed", "succeeded", "unknown"]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name));
            if is_setting || is_variable || params.find(name).is_some() {
                return Err(name.flaw("a setting or a variable has this name; choose another"));
            }
            let parse: fn(&str) -> Result<Scalar, String> = match **default {
                Scalar::Text(_) => |text| Ok(Scalar::Text(text.to_owned())),
                Scalar::Flag(_) => |text| settings::flag(text).map(Scalar::Flag),
                Scalar::Whole(_) | Scalar::Fraction(_) => |text| {
                    let number = text
                        .parse()
                        .map(Scalar::Whole)
                        .or_else(|_| text.parse().map(Scalar::Fraction));
                    number
                        .ok()
                        .filter(|number| number.value().is_some())
                        .ok_or_else(|| "expected a number".to_owned())
                },
            };
            let mut scalar = (**default).clone();
            if let (Some(settings), Some(_)) = (settings, scalar.value()) {
                scalar = settings.get(
                    &Setting {
                        name,
                        about: "",
                        parse,
                    },
                    &default.to_string(),
                )?;
            }
            let value = scalar
                .value()
                .ok_or_else(|| default.flaw("expected a value that SQL can hold"))?;
            params.0.push(Param {
                name: (**name).clone(),
                value,
                is_text: Cell::new(matches!(scalar, Scalar::Flag(_))),
            });
        }
        Ok(params)
    }

    /// Says which of them a story may lower. Call it once all steps have been compiled.
    pub fn offer_sizes(&self, settings: &Settings) -> Result<(), Flaw> {
        for Param {
            name,
            value,
            is_text,
        } in &self.0
        {
            if let (&Value::Int(count @ 1..=LOWERED_MAX), false) = (value, is_text.get()) {
                let parse = settings::count::<1, { LOWERED_MAX as u32 }>;
                settings.size(
                    &Setting {
                        name,
                        about: "",
                        parse,
                    },
                    count as u32,
                    Size::Room,
                )?;
            }
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Option<&Param> {
        self.0
            .iter()
            .find(|param| param.name.to_lowercase() == name.to_lowercase())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|param| param.name.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.find(name).map(|param| &param.value)
    }

    pub fn keep_as_it_is(&self, name: &str) {
        if let Some(param) = self.find(name) {
            param.is_text.set(true);
        }
    }

    /// Writes each value into a statement of the set-up, as a literal.
    pub fn in_sql(&self, text: &str) -> String {
        if self.0.is_empty() || !text.contains(':') {
            return text.to_owned();
        }
        replace_placeholders(text, |name| self.get(name).map(Value::to_string))
    }

    /// Reads a count or a duration, in which `{name}` or a lone `:name` stands for a value.
    pub fn parse<T>(
        &self,
        written: &At<impl ToString>,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<T, Flaw> {
        let mut text = written.to_string().trim().to_lowercase();
        for param in &self.0 {
            let (name, value) = (
                param.name.to_lowercase(),
                param.value.to_text().unwrap_or_default(),
            );
            let filled = if text == format!(":{name}") {
                value.into()
            } else {
                text.replace(&format!("{{{name}}}"), &value)
            };
            if filled != text {
                param.is_text.set(true);
                text = filled;
            }
        }
        parse(&text).map_err(|expected| written.flaw(expected))
    }
}
