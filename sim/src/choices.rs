//! The one source of chance. Sampling, replay and exhaustive search differ only in how they answer.

use std::borrow::Cow;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::cast::History;
use crate::given::Supply;
use crate::rng::Rng;
use crate::time::{Span, micros};

/// A thread may be held up between two steps: once in this many times, for up to this long.
pub(crate) const HOLD_UP_ODDS: u64 = 16;
pub(crate) const HOLD_UP_MICROS: u64 = 5_000;

/// Exhaustive search repeats the start of each schedule, and relies on getting to the same state.
pub(crate) const NOT_RETRACED: &str = "a schedule did not go as it was recorded";

/// A series of like choices. Series are counted apart, so that removing one request or one retry
/// leaves the meaning of all other choices alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    /// What is being chosen, such as a latency.
    pub label: &'static str,
    /// Whose choice it is: a request's number, or a node's above [`Series::NODES`].
    pub owner: u32,
    /// The shape of the message that it concerns, if any.
    pub site: u32,
}

impl Series {
    /// Owners from this number on are nodes.
    pub const NODES: u32 = 1_000_000_000;

    /// A series that concerns no message.
    pub const fn new(label: &'static str, owner: u32) -> Series {
        Series {
            label,
            owner,
            site: 0,
        }
    }

    /// The same series, for messages of this shape.
    pub const fn at(self, site: u32) -> Series {
        Series { site, ..self }
    }
}

/// A choice that was not the plain one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// Its series' label.
    pub label: Cow<'static, str>,
    /// Its series' owner.
    pub owner: u32,
    /// Its series' site.
    pub site: u32,
    /// Its place in its series.
    pub nth: u32,
    /// The answer.
    pub value: u64,
}

/// One branching of an exhaustive search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Branch {
    taken: u64,
    pub last: u64,
}

impl Branch {
    /// Takes the next answer of the last branch past `depth` that has one, and drops those after it.
    pub fn advance(path: &mut Vec<Branch>, depth: usize) -> bool {
        while path.len() > depth && path.pop_if(|end| end.taken == end.last).is_some() {}
        let open = path[depth..].last_mut();
        open.map(|branch| branch.taken += 1).is_some()
    }
}

enum Source {
    Seeded(Rng),
    /// Answers by series and place; anything that is not there is 0.
    Tape(FxHashMap<(u32, u32, u32), Vec<Choice>>),
    /// Follows a path, then extends it with zeros.
    Path {
        path: Vec<Branch>,
        next: usize,
    },
}

/// For some requests, which values they draw: a number with one digit for each draw, the lowest first.
pub(crate) type Values = smallvec::SmallVec<[(crate::ids::RequestId, u32); 4]>;

/// Answers every choice of one run. 0 is always the plain case.
pub struct Choices {
    source: Source,
    /// Exhaustive search takes only the ends of a range, and no jitter.
    coarse: bool,
    /// Whether each choice but a drawn value is plain, and no branch of a search.
    is_plain: bool,
    record: Option<Record>,
    /// If set, sampling answers [`Choices::draw_value`] with this, so that all requests want one thing.
    pub(crate) bias: Option<u8>,
    /// These come before the bias.
    pub(crate) values: Values,
    /// If set, sampling draws any other value from among the first so many.
    pub(crate) few_values: Option<u64>,
    /// For a scout: how many combinations each request has drawn from, before its first value and after each.
    pub(crate) combinations: FxHashMap<u32, Vec<u32>>,
    /// Whether sampling answers every second [`Choices::stall`] with one.
    pub(crate) stalls_often: bool,
    /// How many requests have begun inside processes. All of a run's processes share this counter.
    pub(crate) requests_begun: u32,
    /// See [`Setup::notes_ids`](crate::Setup::notes_ids).
    pub(crate) notes_ids: bool,
    pub(crate) supply: Supply,
}

#[derive(Default)]
struct Record {
    counts: FxHashMap<Series, u32>,
    made: Vec<Choice>,
}

impl Choices {
    fn new(source: Source) -> Choices {
        Choices {
            source,
            coarse: false,
            is_plain: false,
            record: None,
            bias: None,
            values: Values::new(),
            few_values: None,
            combinations: FxHashMap::default(),
            stalls_often: false,
            requests_begun: 0,
            notes_ids: false,
            supply: Supply::default(),
        }
    }

    /// Answers drawn from a seed.
    pub fn seeded(seed: u64) -> Choices {
        Choices::new(Source::Seeded(Rng::new(seed)))
    }

    /// Always takes the plain case.
    pub fn plain() -> Choices {
        Choices::new(Source::Tape(FxHashMap::default()))
    }

    /// Repeats recorded choices. One that no longer fits becomes the nearest that does.
    pub fn replaying(tape: &[Choice]) -> Choices {
        let mut answers = FxHashMap::<_, Vec<Choice>>::default();
        for choice in tape {
            let place = (choice.owner, choice.site, choice.nth);
            answers.entry(place).or_default().push(choice.clone());
        }
        Choices::new(Source::Tape(answers)).recording()
    }

    pub(crate) fn following(path: Vec<Branch>) -> Choices {
        Choices::new(Source::Path { path, next: 0 })
    }

    /// Keeps the choices made, for [`Choices::take_tape`].
    pub fn recording(mut self) -> Choices {
        self.record = Some(Record::default());
        self
    }

    pub(crate) fn coarsen(&mut self) {
        self.coarse = true;
    }

    /// With a history, answers as that says, unless it reads a tape.
    pub(crate) fn keep_to(&mut self, history: Option<&History>) {
        self.is_plain = history.is_some() && !matches!(self.source, Source::Tape(_));
        self.values = history.map_or_else(Values::new, |own| own.values.clone());
        self.bias = history.and_then(|own| own.bias);
    }

    /// A fact about the run that a replay needs. It is recorded as a choice, and a tape overrules it.
    pub(crate) fn state(&mut self, series: Series, value: u64) -> u64 {
        let given = (!matches!(self.source, Source::Tape(_))).then_some(value);
        self.answer(series, u64::MAX, given)
    }

    /// The choices recorded so far, which it then forgets.
    pub fn take_tape(&mut self) -> Vec<Choice> {
        self.record.take().unwrap_or_default().made
    }

    /// The branches of an exhaustive search that this run took.
    pub(crate) fn take_path(&mut self) -> Vec<Branch> {
        let Source::Path { path, next } = &mut self.source else {
            unreachable!("only exhaustive search asks for a path");
        };
        assert_eq!(*next, path.len(), "{NOT_RETRACED}: it made fewer choices");
        std::mem::take(path)
    }

    /// Follows another path, of which so many branches have been taken.
    pub(crate) fn follow(&mut self, path: Vec<Branch>, next: usize) {
        self.source = Source::Path { path, next };
    }

    /// Answers a choice that a cached process is known to make.
    pub(crate) fn branch(&mut self, last: u64) -> Branch {
        let taken = self.answer(Series::new("of a process", Series::NODES), last, None);
        Branch { taken, last }
    }

    /// How many branches this run has taken.
    pub(crate) fn depth(&self) -> usize {
        match &self.source {
            Source::Path { next, .. } => *next,
            _ => 0,
        }
    }

    /// Whether a choice that is sure to be plain may be left out: none is recorded, or read from a tape.
    pub(crate) fn are_only_drawn(&self) -> bool {
        matches!(self.source, Source::Seeded(_)) && self.record.is_none()
    }

    /// The generator of a sampled run, for drawing the odds that later choices are made with.
    pub fn rng(&mut self) -> Option<&mut Rng> {
        match &mut self.source {
            Source::Seeded(rng) => Some(rng),
            _ => None,
        }
    }

    /// Draws from another generator from now on, if these choices are drawn, and returns the last.
    pub(crate) fn swap_rng(&mut self, other: Option<Rng>) -> Option<Rng> {
        Some(std::mem::replace(self.rng()?, other?))
    }

    /// A value in `0..=max`. `draw` gives the odds, and is used only when sampling.
    #[inline]
    pub fn choose(&mut self, series: Series, max: u64, draw: impl FnOnce(&mut Rng) -> u64) -> u64 {
        if max == 0 {
            return 0;
        }
        if self.is_plain {
            return self.answer(series, max, Some(0));
        }
        let drawn = self.rng().map(|rng| draw(rng).min(max));
        match drawn {
            Some(value) if self.record.is_none() => value,
            _ => self.answer(series, max, drawn),
        }
    }

    fn answer(&mut self, series: Series, max: u64, given: Option<u64>) -> u64 {
        let Series { label, owner, site } = series;
        let nth = self.record.as_mut().map_or(0, |record| {
            let count = record.counts.entry(series).or_default();
            std::mem::replace(count, *count + 1)
        });
        let value = match (given, &mut self.source) {
            (Some(value), _) => value,
            (None, Source::Seeded(_)) => unreachable!("a sampled choice has been drawn"),
            (None, Source::Tape(answers)) => {
                (answers.get(&(owner, site, nth)).into_iter().flatten())
                    .find(|choice| choice.label == label)
                    .map_or(0, |choice| choice.value.min(max))
            }
            (None, Source::Path { path, next }) => {
                if *next == path.len() {
                    path.push(Branch {
                        taken: 0,
                        last: max,
                    });
                }
                let branch = path[*next];
                assert_eq!(
                    branch.last, max,
                    "{NOT_RETRACED}: the choice {label:?} differs"
                );
                *next += 1;
                branch.taken
            }
        };
        if let (Some(record), 1..) = (&mut self.record, value) {
            record.made.push(Choice {
                label: label.into(),
                owner,
                site,
                nth,
                value,
            });
        }
        value
    }

    /// One of `0..count`, all equally likely. Exhaustive search tries each.
    pub fn pick(&mut self, series: Series, count: usize) -> usize {
        let max = count.saturating_sub(1) as u64;
        self.choose(series, max, |rng| rng.up_to(max)) as usize
    }

    /// As [`Choices::pick`], for a value of the application's, such as which room a request asks for.
    pub(crate) fn draw_value(&mut self, series: Series, count: usize) -> usize {
        let (max, base) = (count.saturating_sub(1) as u64, count.max(1) as u32);
        if self.coarse && max > 0 && self.rng().is_some() {
            let all = self
                .combinations
                .entry(series.owner)
                .or_insert_with(|| vec![1]);
            all.push(all[all.len() - 1].saturating_mul(base));
        }
        let own = self.values.iter_mut().find(|(by, _)| by.0 == series.owner);
        let given = own.map(|(_, digits)| std::mem::replace(digits, *digits / base) % base);
        let given = given.or(self.bias.map(u32::from));
        if self.is_plain && max > 0 {
            let value = u64::from(given.unwrap_or(0)).min(max);
            return self.answer(series, max, Some(value)) as usize;
        }
        let last = self.few_values.map_or(max, |few| max.min(few - 1));
        let draw = |rng: &mut Rng| given.map_or_else(|| rng.up_to(last), u64::from);
        self.choose(series, max, draw) as usize
    }

    /// As [`Choices::pick`], unless the answer is `given`. Then it is only recorded.
    pub(crate) fn pick_or(&mut self, given: Option<usize>, series: Series, count: usize) -> usize {
        match given {
            Some(value) if count > 1 => self.answer(series, 0, Some(value as u64)) as usize,
            _ => self.pick(series, count),
        }
    }

    /// A duration that matters, such as how long work takes. Exhaustive search tries both ends.
    pub fn within(&mut self, series: Series, span: Span) -> Duration {
        if self.coarse && span.min < span.max {
            return [span.min, span.max][self.pick(series, 2)];
        }
        self.jitter(series, span)
    }

    /// How long a thread is held up, if it is. In exhaustive search it always yields, for no time.
    pub(crate) fn hold_up(&mut self, series: Series) -> Option<Duration> {
        if self.coarse {
            return Some(Duration::ZERO);
        }
        let draw = |rng: &mut Rng| u64::from(rng.one_in(HOLD_UP_ODDS)) * rng.up_to(HOLD_UP_MICROS);
        let micros = self.choose(series, HOLD_UP_MICROS, draw);
        (micros > 0).then(|| Duration::from_micros(micros))
    }

    /// How long a server's thread is held up, which it is once in `odds` times. Exhaustive search
    /// tries both, and lets it take no time.
    pub(crate) fn stall(&mut self, series: Series, odds: u64) -> Option<Duration> {
        if self.coarse {
            return (self.pick(series, 2) == 1).then_some(Duration::ZERO);
        }
        let odds = if self.stalls_often { 2 } else { odds };
        let draw = |rng: &mut Rng| {
            if rng.one_in(odds) {
                rng.up_to(HOLD_UP_MICROS)
            } else {
                0
            }
        };
        let micros = self.choose(series, HOLD_UP_MICROS, draw);
        (micros > 0).then(|| Duration::from_micros(micros))
    }

    /// Noise, such as a backoff's random part. Exhaustive search takes the least.
    pub fn jitter(&mut self, series: Series, span: Span) -> Duration {
        if self.coarse {
            return span.min;
        }
        let width = micros(span.max).saturating_sub(micros(span.min));
        let extra = self.choose(series, width, |rng| rng.up_to(width));
        span.min.saturating_add(Duration::from_micros(extra))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tape_repeats_one_series_when_another_is_gone() {
        let (mine, other) = (Series::new("mine", 0), Series::new("other", 0));
        let mut sampled = Choices::seeded(3).recording();
        let drawn = [(); 8].map(|()| (sampled.pick(other, 9), sampled.pick(mine, 9)).1);
        let mut replayed = Choices::replaying(&sampled.take_tape());
        assert_eq!([(); 8].map(|()| replayed.pick(mine, 9)), drawn);
        assert_eq!(replayed.pick(mine, 9), 0);
    }
}
