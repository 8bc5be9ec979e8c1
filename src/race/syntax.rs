//! A race file as it is written.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::design::scenario::At;
use crate::design::scenario::syntax::{Invariant, Scalar, Table, Text};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "about")]
    pub _about: Option<String>,
    pub setup_file: Option<Text>,
    #[serde(default)]
    pub setup: Vec<Text>,
    #[serde(default)]
    pub redis_setup: Vec<At<Vec<Scalar>>>,
    #[serde(default)]
    pub tolerate: Vec<Text>,
    #[serde(default)]
    pub ignore: Vec<String>,
    pub refused_when: Option<OneOrMany<Refusal>>,
    #[serde(default)]
    pub settings: Table,
    #[serde(default)]
    pub application: Application,
    #[serde(default)]
    pub request: Vec<At<Request>>,
    #[serde(default)]
    pub invariant: Vec<At<Invariant>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Application {
    pub ready: Option<Text>,
    #[serde(default)]
    pub env: Table,
    pub startup: Option<Text>,
    pub timeout: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[request]] table")]
pub(super) struct Request {
    pub name: Text,
    pub count: Option<At<u32>>,
    #[serde(default)]
    pub with: Table<Vec<Value>>,
    #[serde(default)]
    pub together: Vec<Vec<Text>>,
    #[serde(default)]
    pub before: Vec<At<Call>>,
    pub http: Option<At<Call>>,
    pub curl: Option<Text>,
    pub refused_when: Option<OneOrMany<Refusal>>,
}

/// The keys of `http`. In `before` they stand bare, or under `http`, or give way to `curl`.
#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a call, such as { method = \"POST\", path = \"/orders\" }"
)]
pub(super) struct Call {
    pub http: Option<Box<At<Call>>>,
    pub curl: Option<Text>,
    pub method: Option<String>,
    pub path: Option<Text>,
    #[serde(default)]
    pub headers: BTreeMap<String, Scalar>,
    pub json: Option<Value>,
    pub form: Option<BTreeMap<String, Scalar>>,
    pub body: Option<String>,
    #[serde(default)]
    pub keep: BTreeMap<String, String>,
}

/// A reply is a refusal if all that is given is true of it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Refusal {
    pub status: Option<OneOrMany<u16>>,
    pub contains: Option<OneOrMany<String>>,
    pub location: Option<OneOrMany<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "`refused_when` takes `status`, `contains` and `location`, each with a value or a list"
)]
pub(super) enum OneOrMany<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> OneOrMany<T> {
    pub fn all(&self) -> &[T] {
        match self {
            OneOrMany::One(one) => std::slice::from_ref(one),
            OneOrMany::Many(all) => all,
        }
    }
}
