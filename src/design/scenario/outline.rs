//! What is known of a flow before it runs: each step's place in its file, what it reads and writes, and
//! what is open at it. Searches, reports and pages ask this, and do not walk the steps again.

use std::ops::Range;

use locklab_models::clients::Isolation;
use locklab_models::flow::{Dataflow, SiteId, Store, Variable};
use locklab_models::servers::mysql::Statement;

/// A flow's sites in the order written, with each method's in the place of each call.
#[derive(Clone, Default)]
pub(crate) struct Outline {
    pub sites: Vec<Site>,
    /// For each routine, whether anything starts it.
    pub are_started: Vec<bool>,
    /// Whether a column's default reads the clock.
    pub has_timestamps: bool,
}

/// A step, or a list of steps inside one: a branch, a handler or a loop's body.
#[derive(Clone, Default)]
pub(crate) struct Site {
    /// The key that makes the step, or that holds the list, as `sql` or `catch deadlock`.
    pub key: String,
    pub is_step: bool,
    /// Of a list, those of its step.
    pub bytes: Range<usize>,
    pub routine: usize,
    pub parent: Option<SiteId>,
    /// How many locks may be held at it, and how many `begin`s may be open. Its own count.
    pub locks: usize,
    pub transactions: usize,
    /// The `begin` of the transaction that it runs in. A `begin` has that of the one around it.
    pub transaction: Option<SiteId>,
    /// For a `begin` its last `commit`, and for a `lock` its last `unlock`.
    pub end: Option<SiteId>,
    /// For a step its place in its list, and for a call the place of its method in the file.
    pub nth: usize,
    pub method: Option<usize>,
    pub is_conditional: bool,
    pub dataflow: Dataflow,
    pub statement: Option<Statement>,
    /// For a `begin`: the level that it names, if any.
    pub isolation: Option<Isolation>,
    pub starts: Starts,
    pub access: Access,
    /// Whether it runs a script, or a command whose reply depends on the time.
    pub may_read_clock: bool,
    /// What the file says of it, or of a step around it.
    pub is_said_unreachable: bool,
    pub is_said_unused: bool,
    /// It is `unconfirmed`, so the code may do more with what it has read up to here.
    pub has_unknown_values: bool,
}

/// Whether a step starts a transaction.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Starts {
    #[default]
    Never,
    UnlessInOne,
    Always,
}

/// What a step does outside its thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Access {
    #[default]
    None,
    ReadsSql,
    WritesSql,
    ReadsRedis,
    /// Or may, as a script does.
    WritesRedis,
    /// A message, or an effect.
    Sends,
}

impl Site {
    pub fn writes(&self) -> bool {
        matches!(
            self.access,
            Access::WritesSql | Access::WritesRedis | Access::Sends
        )
    }

    fn reads(&self) -> bool {
        matches!(self.access, Access::ReadsSql | Access::ReadsRedis)
    }

    pub fn uses_redis(&self) -> bool {
        matches!(self.access, Access::ReadsRedis | Access::WritesRedis)
    }

    pub fn uses(&self, variable: Variable) -> bool {
        self.dataflow.uses.contains(&Store::Variable(variable))
    }
}

impl std::ops::Index<SiteId> for Outline {
    type Output = Site;

    fn index(&self, SiteId(nth): SiteId) -> &Site {
        &self.sites[nth]
    }
}

impl Outline {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = (SiteId, &Site)> + Clone {
        let numbered = self.sites.iter().enumerate();
        numbered.map(|(nth, site)| (SiteId(nth), site))
    }

    pub fn has(&self, test: impl Fn(&Site) -> bool) -> bool {
        self.sites.iter().any(test)
    }

    /// Whether it writes to MySQL or Redis, has an effect outside, or says what its caller is told.
    pub fn has_results(&self) -> bool {
        self.has(|site| site.writes() && site.key != "publish" || site.key == "respond")
    }

    pub fn uses_redis(&self) -> bool {
        self.has(Site::uses_redis)
    }

    /// Whether MySQL's clock can reach its data.
    pub fn sql_reads_clock(&self) -> bool {
        self.has_timestamps || self.has(|site| site.statement.is_some_and(Statement::reads_clock))
    }

    /// A site, and then each that holds it.
    pub fn ancestors(&self, site: SiteId) -> impl Iterator<Item = SiteId> + Clone {
        std::iter::successors(Some(site), |site| self[*site].parent)
    }

    /// Whether whatever gets to `later` has run the `earlier` step before.
    fn dominates(&self, earlier: SiteId, later: SiteId) -> bool {
        // A call runs its method's steps as its own.
        let is_plain = |site: &SiteId| self[*site].is_step && !self[*site].is_conditional;
        let mut around = self.ancestors(earlier).skip_while(is_plain);
        (around.next()).is_none_or(|list| self.ancestors(later).any(|site| site == list))
    }

    /// The steps whose value a step may find in one of its variables, the latest first.
    fn setters(&self, user: SiteId, store: Store) -> impl Iterator<Item = SiteId> {
        let is_loop = |site: &SiteId| ["retry", "for_each"].contains(&self[*site].key.as_str());
        let around = self.ancestors(user).filter(is_loop).last();
        let sets = move |site: &SiteId| self[*site].dataflow.sets.contains(&store);
        let of_routine = move |site: &SiteId| self[*site].routine == self[user].routine;
        let mut is_hidden = false;
        let earlier = (0..user.0)
            .rev()
            .map(SiteId)
            .take_while(of_routine)
            .filter(sets);
        let earlier = earlier.take_while(move |site| {
            let is_seen = !is_hidden;
            is_hidden = self.dominates(*site, user);
            is_seen
        });
        // An earlier turn of a loop has run the steps that are written after it too.
        let is_inside = move |site: &SiteId| self.ancestors(*site).any(|own| Some(own) == around);
        let later = (user.0..self.sites.len()).map(SiteId).take_while(is_inside);
        earlier.chain(later.filter(sets))
    }

    /// For each site, whether a value that it sets gets to one of these stores of some step. It may go
    /// through other steps on its way.
    fn feeding(&self, stores: fn(&Site) -> &[Store]) -> Vec<bool> {
        let mut feeds = vec![false; self.sites.len()];
        let mut pending: Vec<_> = self.all().map(|(id, site)| (id, stores(site))).collect();
        while let Some((user, stores)) = pending.pop() {
            for setter in stores.iter().flat_map(|store| self.setters(user, *store)) {
                if !std::mem::replace(&mut feeds[setter.0], true) {
                    pending.push((setter, &self[setter].dataflow.uses));
                }
            }
        }
        feeds
    }

    /// The first step, from this one on, whose values are unconfirmed.
    pub fn unconfirmed_from(&self, SiteId(nth): SiteId) -> Option<&Site> {
        let later = self.sites[nth..].iter();
        let mut own = later.take_while(|site| site.routine == self.sites[nth].routine);
        own.find(|site| site.has_unknown_values)
    }

    /// The reads whose results no step uses, or whose use is unconfirmed, unless the file says that they
    /// are unused.
    pub fn unused_reads(&self) -> Vec<SiteId> {
        fn sets_shared(site: &Site) -> bool {
            let is_shared = |store: &Store| matches!(store, Store::Variable(Variable::Process(_)));
            site.dataflow.sets.iter().any(is_shared)
        }
        // A `set` only passes values on.
        let are_used = self.feeding(|site| match site.key == "set" && !sets_shared(site) {
            true => &[],
            false => &site.dataflow.uses,
        });
        let is_unused = |(id, site): &(SiteId, &Site)| {
            let is_used = are_used[id.0] || sets_shared(site);
            let is_known = is_used && self.unconfirmed_from(*id).is_none();
            let has_a_reply = site.access == Access::WritesRedis && site.has_unknown_values;
            (site.reads() || has_a_reply) && !is_known && !site.is_said_unused
        };
        self.all().filter(is_unused).map(|(id, _)| id).collect()
    }

    /// Whether it decides anything by what it has read of the data that it changes.
    pub fn checks_its_data(&self) -> bool {
        let are_tested = self.feeding(|site| &site.dataflow.tests);
        let mut tested = self.all().filter(|(id, _)| are_tested[id.0]);
        tested.any(|(_, read)| match (read.access, read.statement) {
            (Access::ReadsSql, Some(read)) => {
                self.has(|site| site.statement.is_some_and(|write| write.affects(read)))
            }
            (Access::ReadsRedis | Access::WritesRedis, _) => {
                self.has(|site| site.access == Access::WritesRedis)
            }
            _ => false,
        })
    }
}
