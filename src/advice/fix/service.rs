//! What the file does for requests that come one by one, which every fix must do too.

use std::collections::BTreeSet;
use std::time::Duration;

use locklab_models::flow::EFFECTS;
use locklab_models::servers::database::TableInfo;
use locklab_properties::{Arrival, Gap, Monitor, Transcript};
use locklab_sim::{RequestId, Rng, System};

use super::draft::{Draft, Edits};
use super::rewrites::GUARD_TABLE;
use super::sites::Flow;
use crate::design::{Built, Design};

/// More of each kind than the file sends, so that a limit just beyond its requests is reached too.
const SPARE_REQUESTS: u32 = 4;
const REQUESTS_MAX: usize = 128;
/// Of a kind's `with` values, so many combinations come twice in a row. The rest come in mixed sequences.
const COMBINATIONS_MAX: usize = 24;
const MIXED_SEQUENCES: usize = 32;
const MIXED_LENGTH: usize = 10;
const DEADLINES_MAX: usize = 12;
const TABLES_EMPTIED_MAX: usize = 4;

/// No whole number of milliseconds, so that no request meets the firing of a job.
const MOMENT: Duration = Duration::from_micros(1_003);
/// Each crosses a unit of the calendar, which no comparison with the clock gives away.
const CALENDAR: [u64; 7] = [1, 61, 3_601, 86_401, 8 * 86_400, 32 * 86_400, 367 * 86_400];

/// A kind of request, the places of its values, and the time since the request before it.
type Call = (u16, Vec<u16>, Duration);

/// What is known of a change that does the same work.
#[derive(Clone, Default)]
pub(super) struct Likeness {
    /// How many sequences of requests were compared.
    pub sequences: u64,
    /// What the file breaks even one by one, and the change mends. There the two differ.
    pub mends: BTreeSet<String>,
    /// Whether a request that is turned away may be given another reason.
    pub changes_reasons: bool,
    pub gap: Option<Gap>,
}

/// The file with some first rows, and what it does from there.
struct Beginning {
    /// The statements that take rows away.
    emptying: Vec<String>,
    built: Built,
    runs: Vec<(Vec<Arrival>, Transcript)>,
}

pub(super) struct Service<'a> {
    original: &'a Design,
    tables: Vec<TableInfo>,
    /// The first has the file's own rows.
    beginnings: Vec<Beginning>,
}

fn build(original: &Design, draft: &Draft, emptying: &[String]) -> Option<Built> {
    let mut edits = Edits::default();
    edits.setup = emptying.to_vec();
    let mut design = original.with_text(&draft.edited(&edits)?.text()).ok()?;
    let kinds = design.file()?.counts();
    design.spare = kinds.map(|key| (key, SPARE_REQUESTS)).collect();
    let mut built = design.build().ok()?;
    built.retain(|property, decides| decides && !property.compares_orders());
    Some(built)
}

/// The sets of tables that are emptied: all, and then each that is read.
fn emptyings(flow: &Flow<'_>) -> Vec<Vec<String>> {
    let mut left: Vec<_> = (flow.tables.iter().filter(|table| table.name != EFFECTS)).collect();
    let mut children_first = Vec::new();
    while !left.is_empty() {
        let is_parent = |table: &TableInfo| {
            let others = left.iter().filter(|other| other.name != table.name);
            (others.flat_map(|other| &other.foreign_keys)).any(|key| key.parent == table.name)
        };
        let next = left.iter().position(|table| !is_parent(table));
        children_first.push(left.remove(next.unwrap_or_default()));
    }
    let delete = |table: &&TableInfo| format!("DELETE FROM {}", flow.name(&table.name));
    let is_read = |table: &&&TableInfo| {
        children_first.len() > 1
            && flow
                .sites()
                .any(|site| site.reads() && site.uses(&table.name))
    };
    let each = children_first
        .iter()
        .filter(is_read)
        .take(TABLES_EMPTIED_MAX);
    let all = children_first.iter().map(delete).collect::<Vec<_>>();
    let sets = [all]
        .into_iter()
        .chain(each.map(|table| vec![delete(table)]));
    sets.filter(|set| !set.is_empty()).collect()
}

/// For each kind, the combinations of its values. Where there are too many, each value is in some.
fn inputs(flow: &Flow<'_>, rng: &mut Rng) -> Vec<(u16, Vec<u16>)> {
    let mut inputs = Vec::new();
    for (kind, routine) in (0..).zip(&flow.routines).filter(|(_, own)| own.is_request) {
        let sizes = routine.draws.iter().map(|(_, size)| *size);
        let sizes: Vec<_> = sizes.filter(|size| *size > 1).collect();
        let all = (sizes.iter()).fold(1, |all: usize, size| all.saturating_mul(*size));
        let widest = sizes.iter().copied().max().unwrap_or(1);
        for nth in 0..all.min(COMBINATIONS_MAX.max(widest.min(REQUESTS_MAX))) {
            let mut digits = nth;
            let place = |size: &usize| {
                let digit = digits % size;
                digits /= size;
                (match (all <= COMBINATIONS_MAX, nth < widest) {
                    (true, _) => digit,
                    (false, true) => nth % size,
                    (false, false) => rng.up_to(*size as u64 - 1) as usize,
                }) as u16
            };
            inputs.push((kind, sizes.iter().map(place).collect()));
        }
    }
    inputs
}

/// Sequences with no time to speak of between the requests.
fn hurried(inputs: &[(u16, Vec<u16>)], kinds: &[u16], rng: &mut Rng) -> Vec<Vec<Call>> {
    let mut sequences = Vec::new();
    for spreads in [false, true] {
        let mut call = |kind: &u16| {
            let own: Vec<_> = inputs.iter().filter(|(own, _)| own == kind).collect();
            let (_, draws) = if spreads { rng.among(&own) } else { own[0] };
            (*kind, draws.clone(), MOMENT)
        };
        sequences.push(kinds.iter().take(REQUESTS_MAX).map(&mut call).collect());
    }
    let again = |(kind, draws): &(u16, Vec<u16>)| vec![(*kind, draws.clone(), MOMENT); 3];
    sequences.extend(inputs.iter().map(again));
    sequences
}

/// Sequences in which requests come just before and after each deadline, alike and mixed.
fn patient(inputs: &[(u16, Vec<u16>)], gaps: &[Duration], rng: &mut Rng) -> Vec<Vec<Call>> {
    let mut sequences = Vec::new();
    for (kind, draws) in inputs.chunk_by(|a, b| a.0 == b.0).map(|own| &own[0]) {
        let call = |gap| (*kind, draws.clone(), gap);
        let across = |gap: &Duration| [MOMENT, *gap, MOMENT, *gap].map(call).to_vec();
        sequences.extend(gaps.iter().map(across));
    }
    for _ in 0..MIXED_SEQUENCES * usize::from(!inputs.is_empty()) {
        // Few inputs and one deadline, so that they meet.
        let few = [(); 3].map(|()| &inputs[rng.up_to(inputs.len() as u64 - 1) as usize]);
        let gaps = [MOMENT, MOMENT, rng.among(gaps)];
        let call = |_| {
            let (kind, draws) = rng.among(&few);
            (*kind, draws.clone(), rng.among(&gaps))
        };
        sequences.push((0..MIXED_LENGTH).map(call).collect());
    }
    sequences
}

/// Gives each call the next request of its kind. Those for which there is none, or no time, are left out.
fn arrivals(calls: &[Call], built: &Built) -> Vec<Arrival> {
    let setup = &built.blueprint.setup;
    let mut free: Vec<_> = (0..setup.requests).map(RequestId).collect();
    let (mut at, mut arrivals) = (Duration::ZERO, Vec::new());
    for (kind, draws, gap) in calls {
        let next = free.iter().position(|id| setup.kind_of(*id) == Some(*kind));
        if let Some(next) = next.filter(|_| at + *gap <= setup.delay_max()) {
            at += *gap;
            let (request, draws) = (free.remove(next), draws.clone());
            arrivals.push(Arrival { request, draws, at });
        }
    }
    arrivals
}

impl Beginning {
    fn record(&mut self, sequences: &[Vec<Call>], tables: &[TableInfo]) {
        for calls in sequences {
            let arrivals = arrivals(calls, &self.built);
            let run = Transcript::of(&self.built.blueprint, tables, &arrivals, None, &mut ());
            self.runs.extend(run.map(|run| (arrivals, run)));
        }
    }
}

impl<'a> Service<'a> {
    /// `flow` and `built` are the original's. `None` if it cannot be run one by one.
    pub fn of(
        original: &'a Design,
        draft: &Draft,
        flow: &Flow<'_>,
        built: &Built,
    ) -> Option<Service<'a>> {
        let (tables, rng) = (flow.tables.to_vec(), &mut Rng::new(0));
        let begin = |emptying: Vec<String>| {
            Some(Beginning {
                built: build(original, draft, &emptying)?,
                emptying,
                runs: Vec::new(),
            })
        };
        let (mut first, inputs) = (begin(Vec::new())?, inputs(flow, rng));
        let setup = &first.built.blueprint.setup;
        let kinds = (0..setup.requests).filter_map(|nth| setup.kind_of(RequestId(nth)));
        let hurried = hurried(&inputs, &Vec::from_iter(kinds), rng);
        first.record(&hurried, &tables);

        let ttls = first.runs.iter().flat_map(|(_, run)| run.ttls());
        let stated = built.blueprint.survey().deadlines().iter().copied();
        // TTLs that were set a few moments apart are one deadline.
        let mut deadlines = Vec::from_iter(BTreeSet::from_iter(stated.chain(ttls)));
        deadlines.dedup_by(|later, earlier| *later - *earlier < *earlier / 50);
        let around = |deadline: &Duration| [*deadline * 19 / 20, *deadline * 21 / 20];
        let gaps = deadlines.iter().take(DEADLINES_MAX).flat_map(around);
        let gaps = gaps.chain(CALENDAR.map(Duration::from_secs));
        let patient = patient(&inputs, &Vec::from_iter(gaps.map(|gap| gap + MOMENT)), rng);
        first.record(&patient, &tables);
        first.runs.first()?;

        let mut beginnings = vec![first];
        for mut other in emptyings(flow).into_iter().filter_map(begin) {
            other.record(&hurried, &tables);
            other.record(&Vec::from_iter(patient.iter().step_by(4).cloned()), &tables);
            beginnings.push(other);
        }
        Some(Service {
            original,
            tables,
            beginnings,
        })
    }

    /// The deciding properties that these requests break.
    fn broken(&self, built: &Built, arrivals: &[Arrival]) -> Option<BTreeSet<String>> {
        let mut monitor = Monitor::new(&built.blueprint, &built.properties);
        Transcript::of(&built.blueprint, &self.tables, arrivals, None, &mut monitor)?;
        let breaches = monitor.breaches().zip(&built.properties);
        let names = breaches.filter_map(|(breach, property)| breach.map(|_| property.name.clone()));
        Some(names.collect())
    }

    fn compare_from(
        &self,
        beginning: &Beginning,
        draft: &Draft,
        likeness: &mut Likeness,
    ) -> Result<(), String> {
        const ENDLESS: &str = "a request meets an error or never ends";
        let mut built = build(self.original, draft, &beginning.emptying).ok_or(ENDLESS)?;
        // A row that a crash leaves there does no harm.
        if self.tables.iter().all(|table| table.name != GUARD_TABLE) {
            built.blueprint.tables_of_locks.push(GUARD_TABLE.into());
        }
        for (arrivals, old) in &beginning.runs {
            let new = Transcript::of(&built.blueprint, &self.tables, arrivals, Some(old), &mut ());
            let new = new.ok_or(ENDLESS)?;
            likeness.sequences += 1;
            let Some(departure) = new.departure(old, &self.tables) else {
                likeness.changes_reasons |= new.has_other_outcomes(old);
                let gaps = likeness.gap.take().into_iter().chain(new.new_gap(old));
                likeness.gap = gaps.min_by_key(|gap| !gap.is_outside());
                continue;
            };
            // Where the file is wrong even one by one, a fix has to differ from it.
            let first = &arrivals[..departure.requests];
            let [before, after] = [&beginning.built, &built].map(|own| self.broken(own, first));
            match before.zip(after) {
                Some((before, after)) if after.is_subset(&before) && after != before => {
                    likeness.mends.extend(before.difference(&after).cloned())
                }
                _ => return Err(departure.sentence),
            }
        }
        Ok(())
    }

    /// Runs the same requests on a changed file. The error says how it differs.
    pub fn compare(&self, draft: &Draft) -> Result<Likeness, String> {
        let mut likeness = Likeness::default();
        for beginning in &self.beginnings {
            let from = match beginning.emptying.len() {
                0 => "",
                1 => " and an empty table",
                _ => " and empty tables",
            };
            (self.compare_from(beginning, draft, &mut likeness)).map_err(|how| {
                format!("changes the service: with requests one by one{from}, {how}")
            })?;
            // The invariants are written for the file's rows, so from others they excuse nothing.
            if !likeness.mends.is_empty() {
                break;
            }
        }
        Ok(likeness)
    }
}
