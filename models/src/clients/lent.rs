//! Holds a cell's value across an await, and puts it back even if the future is dropped.

use std::cell::Cell;

pub(super) struct Lent<'a, T> {
    cell: &'a Cell<Option<T>>,
    pub value: Option<T>,
}

impl<'a, T> Lent<'a, T> {
    pub fn from(cell: &'a Cell<Option<T>>) -> Self {
        let value = cell.take();
        Lent { cell, value }
    }
}

impl<T> Drop for Lent<'_, T> {
    fn drop(&mut self) {
        if self.value.is_some() {
            self.cell.set(self.value.take());
        }
    }
}
