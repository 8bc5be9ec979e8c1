//! A function whose types a binder has settled, so that it needs only its arguments' values.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::Value;
use super::eval::Outcome;

type Body = dyn Fn(&[Value]) -> Outcome + Send + Sync;

/// It lives as long as the process, as bound statements do. Two of one name are the same.
#[derive(Clone, Copy)]
pub struct Native(&'static (String, Box<Body>));

impl Native {
    pub fn new(name: String, body: impl Fn(&[Value]) -> Outcome + Send + Sync + 'static) -> Native {
        Native(Box::leak(Box::new((name, Box::new(body) as Box<Body>))))
    }

    pub fn name(self) -> &'static str {
        &self.0.0
    }

    pub fn call(self, args: &[Value]) -> Outcome {
        (self.0.1)(args)
    }
}

impl PartialEq for Native {
    fn eq(&self, other: &Native) -> bool {
        self.0.0 == other.0.0
    }
}

impl Eq for Native {}

impl Hash for Native {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.0.hash(hasher);
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.0)
    }
}
