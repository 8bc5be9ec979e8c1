//! State that the tasks of one process share, one value per type.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::hash::Hash;
use std::rc::Rc;

use super::Host;
use crate::fingerprint::{fingerprint, unordered};
use crate::footprint::Part;

trait Cell: Any {
    /// `None` for a value that is as it began, so that a use which leaves no trace makes no new state.
    fn fingerprint(&self) -> Option<u128>;
}

impl<T: Default + Hash + 'static> Cell for RefCell<T> {
    fn fingerprint(&self) -> Option<u128> {
        let of = |value: &T| fingerprint((TypeId::of::<T>(), value));
        Some(of(&self.borrow())).filter(|own| *own != of(&T::default()))
    }
}

#[derive(Default)]
pub(super) struct Cells {
    all: RefCell<Vec<Rc<dyn Cell>>>,
    /// Whether the running task is inside [`Host::shared`].
    pub in_use: std::cell::Cell<bool>,
}

impl Cells {
    pub fn fingerprint(&self) -> u128 {
        unordered(
            self.all
                .borrow()
                .iter()
                .filter_map(|cell| cell.fingerprint()),
        )
    }

    fn of<T: Default + Hash + 'static>(&self) -> Rc<RefCell<T>> {
        let mut cells = self.all.borrow_mut();
        let known = (cells.iter())
            .find(|cell| (cell.as_ref() as &dyn Any).is::<RefCell<T>>())
            .and_then(|cell| (cell.clone() as Rc<dyn Any>).downcast().ok());
        known.unwrap_or_else(|| {
            let cell = Rc::new(RefCell::new(T::default()));
            cells.push(cell.clone());
            cell
        })
    }
}

impl Host {
    /// Uses this process's one value of type `T`, which a crash resets to its default.
    ///
    /// This is the only way for requests to share memory. Derive `Hash` for `T`: the searches
    /// rely on it to see all of the value.
    pub fn shared<T: Default + Hash + 'static, R>(&self, with: impl FnOnce(&mut T) -> R) -> R {
        self.use_cell(|value: &mut T| {
            self.core.state.borrow_mut().learn(&*value);
            with(value)
        })
    }

    /// As [`Host::shared`], for a `with` that tells its caller nothing but what it returns. Exhaustive
    /// search then merges far more states. One that writes to what it captures can hide a violation.
    pub fn ask_shared<T: Default + Hash + 'static, R: Hash>(
        &self,
        with: impl FnOnce(&mut T) -> R,
    ) -> R {
        if !self.core.state.borrow().takes(|hints| hints.ask_shared) {
            return self.shared(with);
        }
        let answer = self.use_cell(with);
        self.core.state.borrow_mut().learn(&answer);
        answer
    }

    fn use_cell<T: Default + Hash + 'static, R>(&self, with: impl FnOnce(&mut T) -> R) -> R {
        let cell = self.core.cells.of::<T>();
        let value = &mut *cell.borrow_mut();
        let is_recorded = self.core.state.borrow().parts().are_recorded();
        let before = is_recorded.then(|| fingerprint(&*value));
        let was_in_use = self.core.cells.in_use.replace(true);
        let result = with(value);
        self.core.cells.in_use.set(was_in_use);
        if let Some(before) = before {
            let (part, is_changed) = (
                Part::Shared(TypeId::of::<T>()),
                fingerprint(value) != before,
            );
            self.core.state.borrow().parts().touch(part, is_changed);
        }
        result
    }
}
