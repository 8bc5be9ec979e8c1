//! State that the tasks of one process share, one value per type.

use std::any::{Any, type_name};
use std::cell::RefCell;
use std::hash::Hash;
use std::rc::Rc;

use super::Host;
use crate::fingerprint::{fingerprint, unordered};

trait Cell: Any {
    fn fingerprint(&self) -> u128;
}

impl<T: Hash + 'static> Cell for RefCell<T> {
    fn fingerprint(&self) -> u128 {
        fingerprint((type_name::<T>(), &*self.borrow()))
    }
}

#[derive(Default)]
pub(super) struct Cells(RefCell<Vec<Rc<dyn Cell>>>);

impl Cells {
    pub fn fingerprint(&self) -> u128 {
        unordered(self.0.borrow().iter().map(|cell| cell.fingerprint()))
    }

    fn of<T: Default + Hash + 'static>(&self) -> Rc<RefCell<T>> {
        let mut cells = self.0.borrow_mut();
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
    /// This is the only way for requests to share memory. Derive `Hash` for `T`: exhaustive search
    /// relies on it to see all of the value.
    pub fn shared<T: Default + Hash + 'static, R>(&self, with: impl FnOnce(&mut T) -> R) -> R {
        let cell = self.core.cells.of::<T>();
        let value = &mut *cell.borrow_mut();
        {
            let mut state = self.core.state.borrow_mut();
            state.reached_out = true;
            state.learn(&*value);
        }
        with(value)
    }
}
