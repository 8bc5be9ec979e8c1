//! No request meets a deadlock, or gives up on a lock, or on a connection.

use locklab_models::notes::Mishap;

use crate::{Breach, Checker, Fact, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct NoMishap(pub Mishap);

impl Checker for NoMishap {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Mishap]
    }

    fn observe(&mut self, fact: Fact<'_>, _: &Scene<'_>) -> Result<(), Breach> {
        match fact {
            Fact::Mishap(Some(request), mishap) if mishap == self.0 => {
                Err(Breach(format!("{request} {mishap}")))
            }
            Fact::Mishap(None, mishap) if mishap == self.0 => {
                Err(Breach(format!("a background job {mishap}")))
            }
            _ => Ok(()),
        }
    }
}
