//! Judges each kind of request of a file against itself, and each pair that touches the same data.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use locklab_sim::Faults;
use rayon::prelude::*;
use serde::Serialize;

use crate::base::Error;
use crate::base::text::shell_line;
use crate::check::{Report, Sampling, Verdict};
use crate::design::{Built, Design};

/// A kind that meets only itself has at least so many requests: a limit of two takes three to break.
const ALONE: u32 = 3;

/// A verdict for each kind of request and each pair. `Display` gives it as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Each {
    /// The worst of the rows'.
    pub verdict: Verdict,
    /// The file.
    pub target: String,
    /// The worst first. What breaks with no fault is worse than what needs one.
    pub rows: Vec<EachRow>,
}

/// One kind of request against itself, or two against each other.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EachRow {
    /// Their names.
    pub kinds: Vec<String>,
    /// The command that tells its story, or says why it is undecided.
    pub command: String,
    /// The command that looks for a fix, if it is violated.
    pub fix: Option<String>,
    /// Of a search that stopped at its first violation. It has no story.
    pub report: Report,
}

impl EachRow {
    /// Whether it breaks with no fault.
    pub fn is_a_race(&self) -> bool {
        (self.report.violation()).is_some_and(|broken| broken.needs.iter().any(Vec::is_empty))
    }
}

/// What a kind touches. All of Redis's data counts as one table, and so do all locks.
#[derive(Default)]
struct Footprint {
    uses: BTreeSet<String>,
    /// Or locks.
    writes: BTreeSet<String>,
}

impl Footprint {
    fn of(built: &Built) -> Footprint {
        let (mut own, tables) = (
            Footprint::default(),
            built.blueprint.database.mysql.tables(),
        );
        for site in &built.outline.sites {
            let mut names = match site.statement {
                Some(sql) => Vec::from_iter(sql.tables().iter().map(|name| name.to_lowercase())),
                None if site.key == "lock" => vec![" locks".to_owned()],
                None if site.uses_redis() => vec![" redis".to_owned()],
                None => Vec::new(),
            };
            let written = site.statement.and_then(|sql| sql.written_table());
            names.extend(written.map(|name| name.to_lowercase()));
            if site.writes() || site.key == "lock" && site.locks > 1 {
                own.writes.extend(names.iter().cloned());
            }
            // A foreign key locks the row that it refers to.
            let children = tables
                .iter()
                .filter(|table| written.is_some_and(|name| table.name.eq_ignore_ascii_case(name)));
            let keys = children.flat_map(|table| &table.foreign_keys);
            own.uses.extend(keys.map(|key| key.parent.to_lowercase()));
            own.uses.extend(names);
        }
        own
    }

    fn meets(&self, other: &Footprint) -> bool {
        !self.writes.is_disjoint(&other.uses) || !other.writes.is_disjoint(&self.uses)
    }
}

impl Design {
    /// As `check --each`. A row is searched without faults first, and with the design's only if that breaks nothing.
    pub fn check_each(&self, sampling: &Sampling<'_>) -> Result<Each, Error> {
        let whole = self.build()?;
        let file = self.file().ok_or(Error::new(
            "--each judges the kinds of request of a scenario file",
        ))?;
        let count_of = |kind: &str| {
            let mut sizes = whole.sizes.iter();
            let own = sizes.find(|(key, ..)| key.strip_prefix("count.") == Some(kind));
            own.map_or(0, |(.., count)| *count)
        };
        let kinds = Vec::from_iter(file.kinds().filter(|kind| count_of(kind) > 0));
        let alone = kinds.par_iter().map(|kind| {
            let (design, built) = self.part(&[kind], count_of(kind).max(ALONE))?;
            Ok((design.row(sampling, true)?, Footprint::of(&built)))
        });
        let alone = alone.collect::<Result<Vec<_>, Error>>()?;

        let pairs = (0..kinds.len()).flat_map(|one| (0..one).map(move |other| [other, one]));
        let pairs =
            Vec::from_iter(pairs.filter(|[one, other]| alone[*one].1.meets(&alone[*other].1)));
        let pairs = pairs.par_iter().map(|pair| {
            // What one of them breaks by itself is in its own row already.
            let rows = pair.map(|nth| alone[nth].0.as_ref());
            let rows = || rows.iter().flatten();
            let are_sound = rows().all(|row| row.report.verdict == Verdict::Held);
            let are_unbroken = rows().all(|row| row.report.verdict != Verdict::Violated);
            let count = if are_sound { 2 } else { 1 };
            let (design, _) = self.part(&pair.map(|nth| kinds[nth]), count)?;
            design.row(sampling, are_unbroken)
        });
        let pairs = pairs.collect::<Result<Vec<_>, Error>>()?;

        let rows = alone.into_iter().map(|(row, _)| row).chain(pairs);
        let mut rows = Vec::from_iter(rows.flatten());
        rows.sort_by_key(|row| Reverse((row.report.verdict, row.is_a_race())));
        let worst = rows
            .first()
            .ok_or(Error::new("no kind of request arrives"))?;
        Ok(Each {
            verdict: worst.report.verdict,
            target: self.name.clone(),
            rows,
        })
    }

    /// With `count` requests of each of these kinds, and with those of its options that still apply.
    fn part(&self, kinds: &[&str], count: u32) -> Result<(Design, Built), Error> {
        let mut design = self.clone().only_kinds(kinds);
        (design.given).retain(|key, _| key != "requests" && !key.starts_with("count."));
        if design.file().is_some_and(|file| !file.takes_a_lock()) {
            design.strategy = None;
        }
        let built = design.assemble(self.faults.clone()?.unwrap_or(Faults::ALL))?;
        design.given.retain(|key, _| built.consulted.contains(key));
        if let Ok(Some(faults)) = &mut design.faults {
            *faults = built.blueprint.setup.faults;
        }
        let counts = (built.sizes.iter()).filter(|(key, ..)| key.starts_with("count."));
        let unlike = Vec::from_iter(counts.clone().filter(|(.., own)| *own != count));
        if unlike.len() == kinds.len() && unlike.iter().all(|own| own.2 == unlike[0].2) {
            design = design.set("requests", count * kinds.len() as u32);
        } else {
            design = (unlike.iter()).fold(design, |design, (key, ..)| design.set(key, count));
        }
        Ok((design, built))
    }

    /// `None` if none of the properties that were named applies.
    fn row(&self, sampling: &Sampling<'_>, tries_faults: bool) -> Result<Option<EachRow>, Error> {
        let sampling = Sampling {
            stop_early: true,
            stories: false,
            ..sampling.clone()
        };
        let mut design = self.clone().faults("none");
        let built = design.assemble(Faults::NONE)?;
        design.given.retain(|key, _| built.consulted.contains(key));
        (design.named).retain(|name| built.properties.iter().any(|own| own.name == *name));
        if design.named.is_empty() && !self.named.is_empty() {
            return Ok(None);
        }
        let mut report = design.sample(&sampling)?;
        if report.verdict != Verdict::Violated
            && tries_faults
            && self.faults.clone()? != Some(Faults::NONE)
        {
            let faulty = Design {
                named: design.named.clone(),
                ..self.clone()
            };
            let with_faults = faulty.sample(&sampling)?;
            if with_faults.verdict >= report.verdict {
                (design, report) = (faulty, with_faults);
            }
        }
        let command = |name: &str, more: Vec<String>| {
            let words = [vec![name.to_owned()], design.arguments(), more].concat();
            format!("locklab {}", shell_line(&words))
        };
        let seed = report.violation().and_then(|broken| broken.seed);
        let seed = seed.map(|seed| vec!["--seed".to_owned(), seed.to_string()]);
        let is_mendable = report.verdict == Verdict::Violated && design.strategy.is_none();
        Ok(Some(EachRow {
            kinds: self.only.clone(),
            command: command("check", seed.unwrap_or_default()),
            fix: is_mendable.then(|| command("fix", Vec::new())),
            report,
        }))
    }
}
