//! What a run has changed, and how two runs differ in that.

use std::collections::BTreeMap;
use std::time::Duration;

use locklab_models::servers::mysql::{Row, TableInfo};
use locklab_models::servers::redis::{Redis, StoredKey};
use locklab_models::{REDIS, Stack};
use locklab_sim::{Fault, Faults, Spoken, View, Wall};

use super::history::History;

/// Two TTLs are taken for one if they end within this, and within a hundredth of their length. Most runs
/// then need no replay at their own times.
const TTL_SLACK: Duration = Duration::from_secs(1);
/// These take a key before its time.
const LOSSES: Faults = Faults::of(&[Fault::Evict, Fault::Restart, Fault::Failover]);

pub(super) struct Data {
    /// By table: the rows that have come, counted up, and those that have gone, counted down.
    rows: BTreeMap<(usize, Row), i64>,
    /// In order, without those of locks.
    keys: Vec<StoredKey>,
    /// Redis's clock.
    at: Wall,
}

/// The first thing in which a run differs from a one-by-one order, as each has it.
pub(super) enum Difference<'a> {
    Rows(usize),
    Key(Option<&'a StoredKey>, Option<&'a StoredKey>),
}

impl Data {
    /// `tables` are those that count.
    pub fn of(
        history: &History,
        tables: &[TableInfo],
        (view, stack): (&dyn View, &Stack),
        uses_redis: bool,
    ) -> Data {
        let mut rows = BTreeMap::new();
        for change in history.commits.iter().flat_map(|rows| rows.iter()) {
            let Some(table) = tables.iter().position(|table| table.name == change.table) else {
                continue;
            };
            // A table with no key has a hidden row id after its columns.
            let width = tables[table].columns.len();
            let visible = |row: &Row| {
                if row.len() > width {
                    Row::from(&row[..width])
                } else {
                    row.clone()
                }
            };
            for (row, count) in [(&change.before, -1), (&change.after, 1)] {
                if let Some(row) = row {
                    *rows.entry((table, visible(row))).or_default() += count;
                }
            }
        }
        rows.retain(|_, count| *count != 0);

        let redis = stack.server::<Redis>(REDIS).filter(|_| uses_redis);
        let redis = redis.and_then(|redis| view.server(redis));
        let (mut keys, at) = redis.map_or_else(Default::default, |(redis, now)| {
            (redis.contents(), now.wall)
        });
        keys.retain(|key: &StoredKey| !history.is_of_a_lock(&key.name));
        Data { rows, keys, at }
    }

    pub fn ttls(&self) -> impl Iterator<Item = Duration> {
        (self.keys.iter()).filter_map(|key| Some(key.expires? - self.at))
    }

    /// `self` is of a run that these faults have struck.
    pub fn difference<'a>(&'a self, serial: &'a Data, struck: Faults) -> Option<Difference<'a>> {
        if self.rows != serial.rows {
            let mut rows = self.rows.keys().chain(serial.rows.keys());
            let first = rows.find(|row| self.rows.get(row) != serial.rows.get(row));
            return first.map(|(table, _)| Difference::Rows(*table));
        }
        let now = self.at.max(serial.at);
        let mut pairs = BTreeMap::<_, [Option<&StoredKey>; 2]>::new();
        for (side, data) in [self, serial].into_iter().enumerate() {
            for key in data
                .keys
                .iter()
                .filter(|key| key.expires.is_none_or(|at| at >= now))
            {
                pairs.entry(&key.name).or_default()[side] = Some(key);
            }
        }
        let is_alike = |pair: &[Option<&StoredKey>; 2]| match pair
            .map(|key| key.map(|key| (key.digest, key.expires)))
        {
            [Some((_, Some(_))), Some((_, Some(_)))] if !struck.intersection(LOSSES).is_empty() => {
                true
            }
            [Some((own, Some(one))), Some((theirs, Some(other)))] => {
                let (sooner, later) = (one.min(other), one.max(other));
                own == theirs && later - sooner <= TTL_SLACK.min((sooner - now) / 100)
            }
            // A TTL is there to clear up what a fault leaves, such as a lock of the flow's own making.
            [Some((_, Some(_))), None] | [None, Some((_, Some(_)))] => !struck.is_empty(),
            [own, theirs] => own == theirs,
        };
        let [own, theirs] = pairs.into_values().find(|pair| !is_alike(pair))?;
        Some(Difference::Key(own, theirs))
    }

    /// What each of the two has.
    pub fn tell(
        &self,
        serial: &Data,
        difference: Difference<'_>,
        tables: &[TableInfo],
    ) -> (String, String) {
        let table = match difference {
            Difference::Rows(table) => table,
            Difference::Key(own, theirs) => {
                let differs_in_ttl = own
                    .zip(theirs)
                    .is_some_and(|(own, theirs)| own.digest == theirs.digest);
                let shown = |key: Option<&StoredKey>| match key {
                    None => "no such key".to_owned(),
                    Some(key) if !differs_in_ttl => format!("{key} in Redis"),
                    Some(key) => match key.expires {
                        Some(at) => format!("{key} in Redis for {}", Spoken(at - self.at)),
                        None => format!("{key} in Redis with no TTL"),
                    },
                };
                return (shown(own), shown(theirs));
            }
        };
        let count = |data: &Data, key| data.rows.get(key).copied().unwrap_or(0);
        let surplus = |one: &Data, other: &Data| {
            let mut keys = self.rows.keys().chain(serial.rows.keys());
            let more = keys.find(|key| key.0 == table && count(one, key) > count(other, key));
            more.map(|(_, row)| row)
        };
        let info = &tables[table];
        let shown = |row: &Row, unlike: Option<&Row>| {
            let tells = |nth: &usize| {
                info.primary_key.contains(nth)
                    || unlike.is_none_or(|unlike| unlike[*nth] != row[*nth])
            };
            let values = (0..row.len())
                .filter(tells)
                .map(|nth| format!("{} = {}", info.columns[nth].name, row[nth]));
            format!("{} ({})", info.name, values.collect::<Vec<_>>().join(", "))
        };
        match (surplus(self, serial), surplus(serial, self)) {
            (Some(own), Some(row)) => (shown(own, Some(row)), shown(row, Some(own))),
            (Some(own), None) => (
                format!("this row in {}", shown(own, None)),
                "no such row, or fewer".to_owned(),
            ),
            (None, Some(row)) => (
                format!("a row missing from {}", shown(row, None)),
                "it there".to_owned(),
            ),
            (None, None) => unreachable!("one of the two has more of some row"),
        }
    }
}
