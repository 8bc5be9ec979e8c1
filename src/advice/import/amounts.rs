//! Whether a log shows that a number which is written over one that was read follows from it.
//!
//! Any such number is the old one plus some amount, so that alone shows nothing: `row.qty = n` fits it too.

use rust_decimal::Decimal;

use super::dataflow::Flow;
use super::kinds::Sample;
use super::outline::Role;
use super::values::{distinct, number, of_number};

impl Flow<'_> {
    /// By how much a hole differs from a variable.
    fn amount(&self, at: (usize, usize), read: usize, sample: &Sample<'_>) -> Option<Decimal> {
        number(&sample.calls[at.0].values[at.1])?.checked_sub(self.variables.number(read, sample)?)
    }

    /// Whether the request sends the amount too, or changes another number by it.
    fn has_it_twice(&self, at: (usize, usize), read: usize, samples: &[&Sample<'_>]) -> bool {
        let is_the_amount = |other: &dyn Fn(&Sample<'_>) -> Option<Decimal>| {
            samples.iter().all(|sample| {
                let pair = self.amount(at, read, sample).zip(other(sample));
                pair.is_some_and(|(own, other)| own.abs() == other.abs())
            })
        };
        self.kind.calls().iter().enumerate().any(|(call, first)| {
            let holes = first.outline().holes.iter().enumerate();
            let mut others = holes.filter(|(hole, _)| (call, *hole) != at && first.writes());
            others.any(|(hole, role)| match role {
                Role::Stored(column) | Role::Subtracted(column) if column.is_quantity() => {
                    is_the_amount(&|sample| number(&sample.calls[call].values[hole]))
                        || self.read_before(call, column).is_some_and(|old| {
                            is_the_amount(&|sample| self.amount((call, hole), old, sample))
                        })
                }
                _ => false,
            })
        })
    }

    /// `at` is the call and the hole that write the number, and `read` has the old one.
    pub fn shows_an_amount(&self, at: (usize, usize), read: usize) -> bool {
        let write = self.kind.calls()[at.0].outline();
        let row_of = |sample: &Sample<'_>| {
            let keys = write.compared().filter(|(_, column)| column.is_id);
            Vec::from_iter(keys.map(|(hole, _)| sample.calls[at.0].values[hole].clone()))
        };
        let all = &self.kind.samples;
        let comes_again =
            |nth: usize| (all[..nth].iter()).any(|earlier| row_of(earlier) == row_of(&all[nth]));
        // What a made-up row had at first was worked out from this very number.
        let is_real =
            |nth: &usize| !self.overview.invented.contains(write.table()) || comes_again(*nth);
        let samples = (0..all.len()).filter(is_real).map(|nth| &all[nth]);
        let (samples, amounts): (Vec<_>, Vec<_>) = samples
            .filter_map(|sample| Some((sample, self.amount(at, read, sample)?)))
            .unzip();
        if amounts.is_empty() {
            return false;
        }

        let has_one_step = amounts.iter().any(|step| {
            let alike = samples.iter().zip(&amounts).filter(|(_, own)| *own == step);
            let olds = alike.filter_map(|(sample, _)| self.variables.number(read, sample));
            let olds = Vec::from_iter(olds.map(of_number));
            olds.len() * 2 > amounts.len()
                && (step.abs() == Decimal::ONE || distinct(&olds).len() > 1)
        });
        // A setter may lower a number each time by chance, so something else must speak for a stock.
        let is_all_that_is_read = self.variables.all[read]
            .output()
            .is_some_and(|(call, _)| self.kind.calls()[call].outline().outputs.len() == 1);
        let is_used_up = amounts.len() > 1
            && amounts.iter().all(|amount| *amount < Decimal::ZERO)
            && (is_all_that_is_read
                || !self.kind.stopped.is_empty()
                || (1..all.len()).any(comes_again));
        has_one_step || is_used_up || self.has_it_twice(at, read, &samples)
    }
}
