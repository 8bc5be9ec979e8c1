//! Makes a failing run plainer by editing its choices, so that every candidate is a real run.

use std::borrow::Cow;
use std::ops::ControlFlow;

use crate::choices::Choice;

type Attempt<C> = ControlFlow<(), Option<(Vec<Choice>, C)>>;

/// Shrinks `tape` within `budget` runs.
///
/// `attempt` runs a candidate. If it fails as the original did, it returns the choices that the run
/// really made and the run's cost, such as its faults and its length. No edit may raise the cost. It can
/// also break off the search.
pub fn shrink<C: Ord + Copy>(
    tape: Vec<Choice>,
    cost: C,
    budget: u32,
    attempt: impl FnMut(&[Choice]) -> Attempt<C>,
) -> (Vec<Choice>, C) {
    let mut shrinker = Shrinker {
        tape,
        cost,
        budget,
        attempt,
    };
    loop {
        let before = (shrinker.cost, weight(&shrinker.tape));
        shrinker.remove_labels();
        shrinker.remove_stretches();
        shrinker.lower_together();
        shrinker.swap_owners();
        shrinker.raise_values();
        shrinker.lower_values();
        if shrinker.budget == 0 || (shrinker.cost, weight(&shrinker.tape)) == before {
            return (shrinker.tape, shrinker.cost);
        }
    }
}

/// Fewer choices are plainer; then rounder and smaller ones.
fn weight(tape: &[Choice]) -> (usize, u32, u128) {
    let digits = |choice: &Choice| {
        let text = choice.value.to_string();
        text.trim_end_matches('0').len() as u32
    };
    let sum = tape.iter().map(|choice| u128::from(choice.value)).sum();
    (tape.len(), tape.iter().map(digits).sum(), sum)
}

struct Shrinker<C, F> {
    tape: Vec<Choice>,
    cost: C,
    budget: u32,
    attempt: F,
}

impl<C: Ord + Copy, F: FnMut(&[Choice]) -> Attempt<C>> Shrinker<C, F> {
    /// Keeps only strict improvements, which is why shrinking ends.
    fn improves(&mut self, candidate: &[Choice]) -> bool {
        let Some(budget) = self.budget.checked_sub(1) else {
            return false;
        };
        self.budget = budget;
        let ControlFlow::Continue(failing) = (self.attempt)(candidate) else {
            self.budget = 0;
            return false;
        };
        let better =
            failing.filter(|(tape, cost)| (*cost, weight(tape)) < (self.cost, weight(&self.tape)));
        better
            .map(|better| (self.tape, self.cost) = better)
            .is_some()
    }

    fn labels(&self) -> Vec<Cow<'static, str>> {
        let mut labels: Vec<_> = self
            .tape
            .iter()
            .map(|choice| choice.label.clone())
            .collect();
        labels.sort_unstable();
        labels.dedup();
        labels
    }

    /// Most runs do not need any of their latencies, say.
    fn remove_labels(&mut self) {
        for label in self.labels() {
            let mut candidate = self.tape.clone();
            candidate.retain(|choice| choice.label != label);
            self.improves(&candidate);
        }
    }

    /// Requests that all arrive 6 s in may as well arrive at the start.
    fn lower_together(&mut self) {
        for label in self.labels() {
            let like = |choice: &&mut Choice| choice.label == label;
            let mut candidate = self.tape.clone();
            let least = candidate
                .iter_mut()
                .filter(like)
                .map(|choice| choice.value)
                .min();
            for choice in candidate.iter_mut().filter(like) {
                choice.value -= least.unwrap_or(0);
            }
            self.improves(&candidate);
        }
    }

    /// A pause that is a little longer can let the next request finish undisturbed.
    fn raise_values(&mut self) {
        for at in 0..self.tape.len() {
            if self.budget == 0 || self.tape.get(at).is_none_or(|choice| choice.value < 1000) {
                continue;
            }
            let mut candidate = self.tape.clone();
            let value = &mut candidate[at].value;
            let step = 10_u64.pow(value.ilog10() - 1);
            *value = (*value / step + 1).saturating_mul(step);
            self.improves(&candidate);
        }
    }

    /// Lets two of the first requests trade parts, so that a story can begin with A.
    fn swap_owners(&mut self) {
        for (a, b) in [(0, 1), (1, 2), (0, 2), (2, 3)] {
            let mut candidate = self.tape.clone();
            for choice in candidate
                .iter_mut()
                .filter(|choice| [a, b].contains(&choice.owner))
            {
                choice.owner = a + b - choice.owner;
            }
            if candidate != self.tape {
                self.improves(&candidate);
            }
        }
    }

    fn remove_stretches(&mut self) {
        let mut size = self.tape.len() / 2;
        loop {
            let mut end = self.tape.len();
            while end > 0 && self.budget > 0 {
                let start = end.saturating_sub(size.max(1));
                let mut candidate = self.tape.clone();
                candidate.drain(start..end);
                self.improves(&candidate);
                end = start.min(self.tape.len());
            }
            if size <= 1 {
                return;
            }
            size /= 2;
        }
    }

    /// Tries round numbers from small to large, so that a pause reads 5.1s and not 7.283s.
    fn lower_values(&mut self) {
        let mut at = 0;
        while at < self.tape.len() && self.budget > 0 {
            for value in rounder_than(self.tape[at].value) {
                let mut candidate = self.tape.clone();
                candidate[at].value = value;
                if self.improves(&candidate) {
                    break;
                }
            }
            at += 1;
        }
    }
}

/// Values of one significant digit up to `value`, then `value` rounded either way at each digit.
fn rounder_than(value: u64) -> Vec<u64> {
    let units = (0..=value.max(1).ilog10()).map(|power| 10_u64.pow(power));
    let coarse = units
        .clone()
        .rev()
        .take(2)
        .flat_map(|unit| (1..10).map(move |n| unit.saturating_mul(n)));
    let mut values: Vec<u64> = coarse.filter(|candidate| *candidate < value).collect();
    values.sort_unstable();
    for unit in units.rev() {
        let down = value / unit * unit;
        values.extend(
            [down, down.saturating_add(unit)]
                .into_iter()
                .filter(|_| down != value),
        );
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_needed_choice_is_left_and_it_is_round() {
        let choice = |nth, value| Choice {
            label: "length".into(),
            owner: 0,
            site: 0,
            nth,
            value,
        };
        let tape = (0..50).map(|nth| choice(nth, 7_283_411)).collect();
        let (shrunk, ()) = shrink(tape, (), 1000, |tape| {
            let fails = tape.iter().any(|c| c.nth == 31 && c.value > 5_000_000);
            ControlFlow::Continue(fails.then(|| (tape.to_vec(), ())))
        });
        assert_eq!(shrunk, [choice(31, 6_000_000)]);
    }
}
