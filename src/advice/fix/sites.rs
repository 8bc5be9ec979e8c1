//! The compiled flow as rewrites see it: its steps in the order in which they run, each with its place in the text.

use locklab_models::flow::{Dataflow, SiteId};
use locklab_models::servers::database::{Dialect, Statement, TableInfo, Verb};
use sqlparser::ast::{Expr, SelectItem};
use toml::{Table, Value};

use super::dialect;
use super::draft::{BlockPath, Draft, Place, ROUTINES};
use crate::advice::sql::{self, ColumnName, Sql};
use crate::design::Built;
use crate::design::scenario::{Access, ScenarioFile};

/// A step, and what is around it. Other steps go by their places in the routine.
#[derive(Clone)]
pub(super) struct Site {
    pub id: SiteId,
    pub place: Place,
    /// The key that makes it, as `sql`.
    pub kind: String,
    /// Its keys as they were read, and as the file has them.
    pub step: Table,
    pub written: String,
    pub statement: Option<Statement>,
    pub sql: Option<Sql>,
    pub verb: Verb,
    pub access: Access,
    pub dataflow: Dataflow,
    /// The step that holds it or calls its method, and the key of its list there.
    pub parent: Option<usize>,
    pub list: String,
    /// The `begin` of its real transaction. A `begin` has that of the one around it.
    pub transaction: Option<usize>,
    /// For a `begin` its `commit`, and for a `lock` its `unlock`.
    pub end: Option<usize>,
    /// It runs only on an error, after the transaction, or on another thread.
    pub is_aside: bool,
}

/// A request, a consumer, a job, or the work that one of them hands to another thread.
pub(super) struct Routine {
    pub is_async: bool,
    pub is_request: bool,
    pub is_consumer: bool,
    /// Its `with` variables, each with the number of its values.
    pub draws: Vec<(String, usize)>,
    pub sites: Vec<Site>,
}

/// All that a rewrite looks at.
pub(super) struct Flow<'a> {
    pub routines: Vec<Routine>,
    pub tables: &'a [TableInfo],
    pub dialect: Dialect,
    /// The expressions that must stay true.
    pub invariants: Vec<String>,
}

/// The names after `:`, and those in braces, in lower case.
pub(super) fn variables_in(text: &str) -> Vec<String> {
    let starts = text
        .match_indices([':', '{'])
        .map(|(at, _)| &text[at + 1..]);
    let names = starts.filter_map(|rest| {
        rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .next()
    });
    names
        .filter(|name| name.starts_with(|letter: char| !letter.is_numeric()))
        .map(str::to_lowercase)
        .collect()
}

/// A word, a key or an expression, which a file may also write as a number.
pub(super) fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Whether the steps under this key run only on an error, after the transaction, or on another thread.
fn is_aside(key: &str) -> bool {
    key.starts_with("catch") || key.starts_with("after_") || key == "async"
}

impl Site {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.step.get(key)?.as_str()
    }

    pub fn has(&self, key: &str) -> bool {
        self.step.contains_key(key)
    }

    /// The words of a `redis` step.
    pub fn words(&self) -> Vec<String> {
        let words = self.step.get("redis").and_then(Value::as_array);
        words.into_iter().flatten().map(plain).collect()
    }

    /// The first of those, in upper case.
    pub fn command(&self) -> String {
        self.words()
            .first()
            .map(|own| own.to_uppercase())
            .unwrap_or_default()
    }

    pub fn redis_key(&self) -> Option<String> {
        self.words().into_iter().nth(1)
    }

    /// The table that its statement names first, in lower case.
    pub fn table(&self) -> Option<String> {
        Some(self.sql.as_ref()?.sources().first()?.table.to_lowercase())
    }

    pub fn uses(&self, table: &str) -> bool {
        self.sql
            .iter()
            .flat_map(Sql::sources)
            .any(|source| source.table.eq_ignore_ascii_case(table))
    }

    /// Whether it reads a table.
    pub fn reads(&self) -> bool {
        self.verb == Verb::Select && self.table().is_some()
    }

    /// Whether it writes to one.
    pub fn writes(&self) -> bool {
        matches!(self.verb, Verb::Insert | Verb::Update | Verb::Delete)
    }

    /// Whether it changes anything outside its thread, or starts work that may.
    pub fn acts(&self) -> bool {
        self.writes() || self.access == Access::WritesRedis || self.sends()
    }

    pub fn sends(&self) -> bool {
        self.access == Access::Sends || self.kind == "async"
    }

    pub fn calls_redis(&self) -> bool {
        matches!(self.access, Access::ReadsRedis | Access::WritesRedis)
    }

    pub fn is_locking(&self) -> bool {
        self.sql.as_ref().is_some_and(Sql::is_locking)
    }

    /// Whether it is a SELECT that gives a count, a sum or their like.
    pub fn aggregates(&self) -> bool {
        let select = self.sql.iter().filter_map(Sql::select);
        let mut items = select.flat_map(|select| {
            let having = select.having.iter().map(ToString::to_string);
            select
                .projection
                .iter()
                .map(ToString::to_string)
                .chain(having)
        });
        items.any(|item| {
            let text = item.to_uppercase();
            (["COUNT(", "SUM(", "MAX(", "MIN(", "AVG("].iter()).any(|call| text.contains(call))
        })
    }

    /// Its statement up to any locking clause.
    pub fn unlocked_sql(&self) -> Option<&str> {
        Some(dialect::parted(self.text("sql")?).0)
    }

    /// What its INSERT stores or its UPDATE sets, by the columns' places.
    pub fn stored(&self, table: &TableInfo) -> Vec<(usize, &Expr)> {
        let all = Vec::from_iter(table.columns.iter().map(|column| column.name.to_string()));
        let placed = |(column, value): (ColumnName, _)| Some((table.column(&column.name)?, value));
        let stored = self.sql.iter().flat_map(|sql| sql.stored(&all));
        stored.filter_map(placed).collect()
    }

    /// The values by which it names its rows: those that an INSERT stores, or that a WHERE asks for.
    pub fn picked(&self, table: &TableInfo) -> Vec<(usize, &Expr)> {
        if self.verb == Verb::Insert {
            return self.stored(table);
        }
        let equalities = self.sql.iter().flat_map(Sql::equalities);
        let values = equalities.filter(|(_, value)| sql::column(value).is_none());
        let placed = |(column, value): (ColumnName, _)| Some((table.column(&column.name)?, value));
        values.filter_map(placed).collect()
    }

    /// The condition on which it ends its request or its method.
    pub fn exit(&self) -> Option<&str> {
        self.text("refuse_if").or(self
            .text("if")
            .filter(|_| self.has("return") || self.has("throw")))
    }

    /// Whether it uses a variable that the other sets.
    pub fn takes_from(&self, other: &Site) -> bool {
        (self.dataflow.uses.iter()).any(|store| other.dataflow.sets.contains(store))
    }

    /// The variables that its SELECT sets, in lower case, each with its column if it is one.
    pub fn results(&self, flow: &Flow<'_>) -> Vec<(String, Option<String>)> {
        let mut results = Vec::new();
        for item in self
            .sql
            .iter()
            .filter_map(Sql::select)
            .flat_map(|select| &select.projection)
        {
            match item {
                SelectItem::ExprWithAlias { expr, alias } => results.push((
                    alias.value.to_lowercase(),
                    sql::column(expr).map(|column| column.name),
                )),
                SelectItem::UnnamedExpr(expr) => match sql::column(expr) {
                    Some(column) => results.push((column.name.to_lowercase(), Some(column.name))),
                    None => {
                        let name = sql::function(expr).unwrap_or_default();
                        results.push((name.to_lowercase(), None))
                    }
                },
                _ => {
                    let columns = flow
                        .table_of(self)
                        .into_iter()
                        .flat_map(|table| &table.columns);
                    results.extend(
                        columns.map(|column| {
                            (column.name.to_lowercase(), Some(column.name.to_string()))
                        }),
                    );
                }
            }
        }
        for ((variable, _), name) in results.iter_mut().zip(self.destinations()) {
            *variable = name;
        }
        results
    }

    /// The names under `into`, in lower case.
    pub fn destinations(&self) -> Vec<String> {
        let names = match self.step.get("into") {
            Some(Value::Array(names)) => names.iter().collect(),
            one => Vec::from_iter(one),
        };
        names.iter().map(|own| plain(own).to_lowercase()).collect()
    }

    fn sets(&self, variable: &str, flow: &Flow<'_>) -> bool {
        let assigned = self.step.get("set").and_then(Value::as_table);
        let assigned = assigned.into_iter().flat_map(Table::keys);
        let mut names = assigned.map(String::as_str).chain(self.text("rows"));
        names.any(|name| name.eq_ignore_ascii_case(variable))
            || self.destinations().iter().any(|name| name == variable)
            || self.results(flow).iter().any(|(name, _)| name == variable)
    }
}

impl Routine {
    /// Each `async` step that both reads and writes, as a routine in which all the other steps are aside.
    fn async_work(&self) -> impl Iterator<Item = Routine> {
        let races = |(nth, site): &(usize, &Site)| {
            let has = |test: fn(&Site) -> bool| self.inside(*nth).any(|(_, own)| test(own));
            site.kind == "async" && has(Site::reads) && has(Site::writes)
        };
        self.all().filter(races).map(|(holder, _)| {
            let mut sites = self.sites.clone();
            for (nth, site) in sites.iter_mut().enumerate() {
                let mut lists = self.ancestors(nth).take_while(|own| *own != holder);
                let is_inside = nth != holder && self.ancestors(nth).any(|own| own == holder);
                site.is_aside = !is_inside
                    || lists.any(|own| {
                        let own = &self.sites[own];
                        is_aside(&own.list) && own.parent != Some(holder)
                    });
            }
            Routine {
                is_async: true,
                is_request: false,
                is_consumer: false,
                draws: Vec::new(),
                sites,
            }
        })
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = (usize, &Site)> + Clone {
        self.sites.iter().enumerate()
    }

    /// Those on its usual path.
    pub fn main(&self) -> impl DoubleEndedIterator<Item = (usize, &Site)> + Clone {
        self.all().filter(|(_, site)| !site.is_aside)
    }

    /// A step, and then each that holds it.
    pub fn ancestors(&self, site: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(site), |site| self.sites[*site].parent)
    }

    /// A step, and then each that it holds.
    pub fn inside(&self, holder: usize) -> impl Iterator<Item = (usize, &Site)> + Clone {
        let is_held = move |(nth, _): &(usize, _)| self.ancestors(*nth).any(|own| own == holder);
        self.all().skip(holder).take_while(is_held)
    }

    fn are_beside(&self, one: usize, other: usize) -> bool {
        let (one, other) = (&self.sites[one], &self.sites[other]);
        one.parent == other.parent && one.place.block == other.place.block
    }

    /// The steps of the list in which this one stands.
    pub fn list_of(&self, site: usize) -> Vec<usize> {
        let all = 0..self.sites.len();
        all.filter(|other| self.are_beside(site, *other)).collect()
    }

    /// The steps of one list that are or hold these two.
    pub fn siblings(&self, one: usize, other: usize) -> Option<(usize, usize)> {
        self.ancestors(one).find_map(|one| {
            let beside = self
                .ancestors(other)
                .find(|other| self.are_beside(one, *other));
            Some((one, beside?))
        })
    }

    /// The `begin` steps that start a real transaction, each with its `commit`.
    pub fn transactions(&self) -> impl Iterator<Item = (usize, usize)> {
        let is_real = |(nth, _): &(usize, &Site)| {
            self.sites.iter().any(|site| site.transaction == Some(*nth))
        };
        self.all()
            .filter(is_real)
            .filter_map(|(begin, site)| Some((begin, site.end?)))
    }

    /// The last step before `site` that sets a variable of `text`.
    pub fn last_setter(&self, site: usize, text: &str, flow: &Flow<'_>) -> Option<usize> {
        let variables = variables_in(text);
        self.sites[..site].iter().rposition(|earlier| {
            variables
                .iter()
                .any(|variable| earlier.sets(variable, flow))
        })
    }

    /// Whether a value of `source` gets to `user`, at once or through `set` steps.
    pub fn feeds(&self, source: usize, user: usize) -> bool {
        let mut fed = self.sites[source].dataflow.sets.clone();
        for site in self.sites.iter().take(user).skip(source + 1) {
            let passes_on = ["set", "for_each"].contains(&site.kind.as_str())
                && site.dataflow.uses.iter().any(|own| fed.contains(own));
            fed.retain(|own| !site.dataflow.sets.contains(own));
            if passes_on {
                fed.extend(&site.dataflow.sets);
            }
        }
        source < user && (self.sites[user].dataflow.uses.iter()).any(|own| fed.contains(own))
    }

    /// The steps between the two that end the request by what `read` has given.
    pub fn checks(&self, read: usize, before: usize) -> impl DoubleEndedIterator<Item = &Site> {
        let between = self.main().filter(move |(nth, _)| *nth < before);
        let checks =
            between.filter(move |(nth, site)| site.exit().is_some() && self.feeds(read, *nth));
        checks.map(|(_, site)| site)
    }

    /// The steps right after one that do nothing but test what it has given.
    pub fn tests_of(&self, site: usize) -> Vec<usize> {
        let later = self.list_of(site).into_iter().filter(|own| *own > site);
        let tests_it = |own: &usize| self.sites[*own].exit().is_some() && self.feeds(site, *own);
        later.take_while(tests_it).collect()
    }
}

impl<'a> Flow<'a> {
    /// `file` has the draft's text, and `built` is made from it. `None` if the draft cannot be edited.
    pub fn of(
        draft: &Draft,
        file: &ScenarioFile,
        built: &Built,
        tables: &'a [TableInfo],
    ) -> Option<Flow<'a>> {
        let (outline, dialect) = (&built.outline, built.blueprint.database.mysql.dialect());
        let (whole_file, steps) = (file.as_table(), file.steps_as_tables());
        let entries = |kind| {
            whole_file
                .get(kind)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
        };
        let (mut paths, mut routines) = (Vec::new(), Vec::new());
        for kind in ROUTINES.into_iter().filter(|kind| *kind != "method") {
            for (nth, entry) in entries(kind).enumerate() {
                let with = entry
                    .get("with")
                    .and_then(Value::as_table)
                    .into_iter()
                    .flatten();
                let size = |values: &Value| values.as_array().map_or(1, Vec::len);
                let mut draws = Vec::from_iter(with.map(|(name, own)| (name.clone(), size(own))));
                draws.sort();
                paths.push((kind, nth));
                routines.push(Routine {
                    is_async: false,
                    is_request: kind == "request",
                    is_consumer: kind == "consumer",
                    draws,
                    sites: Vec::new(),
                });
            }
        }
        // Each step's place in its routine.
        let (mut places, mut counts) = (Vec::new(), vec![0; routines.len()]);
        for (_, site) in outline.all() {
            places.push(counts[site.routine]);
            counts[site.routine] += usize::from(site.is_step);
        }
        let place_of = |site: Option<SiteId>| site.map(|SiteId(nth)| places[nth]);
        for (id, site) in outline.all().filter(|(_, site)| site.is_step) {
            let sites = &mut routines[site.routine].sites;
            let around = || outline.ancestors(id).skip(1);
            let parent = place_of(around().find(|own| outline[*own].is_step));
            let whole = |routine| BlockPath {
                routine,
                inner: Vec::new(),
            };
            let holder = site.parent.map(|own| &outline[own]);
            let block = match holder.zip(parent) {
                None => whole(paths[site.routine]),
                Some((call, _)) if call.is_step => whole(("method", call.method?)),
                Some((list, parent)) => {
                    let Place { mut block, nth } = sites[parent].place.clone();
                    block
                        .inner
                        .push((nth, list.key.splitn(2, ' ').map(str::to_owned).collect()));
                    block
                }
            };
            let place = Place {
                block,
                nth: site.nth,
            };
            let mut written = draft.step(&place)?.clone();
            written.decor_mut().clear();
            sites.push(Site {
                id,
                kind: site.key.clone(),
                step: steps.get(&site.bytes.start)?.clone(),
                written: written.to_string(),
                statement: site.statement,
                sql: site
                    .statement
                    .and_then(|own| dialect::parse(dialect, own.text())),
                verb: site.statement.map_or(Verb::Other, Statement::verb),
                access: site.access,
                dataflow: site.dataflow.clone(),
                list: holder.map(|own| own.key.clone()).unwrap_or_default(),
                transaction: place_of(site.transaction),
                end: place_of(site.end),
                is_aside: around().any(|list| is_aside(&outline[list].key)),
                place,
                parent,
            });
        }
        let handed_over = Vec::from_iter(routines.iter().flat_map(Routine::async_work));
        routines.extend(handed_over);
        let expressions = entries("invariant").flat_map(|invariant| {
            ["always", "at_rest", "finally"].map(|when| invariant.get(when)?.as_str())
        });
        Some(Flow {
            routines,
            tables,
            dialect,
            invariants: expressions.flatten().map(str::to_owned).collect(),
        })
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> + Clone {
        let whole = self.routines.iter().filter(|routine| !routine.is_async);
        whole.flat_map(|routine| &routine.sites)
    }

    /// Each step on a usual path, with its routine and its place there.
    pub fn main(&self) -> impl Iterator<Item = (&Routine, usize, &Site)> {
        let all = self.routines.iter();
        all.flat_map(|routine| routine.main().map(move |(nth, site)| (routine, nth, site)))
    }

    /// A table or a column as SQL must name it.
    pub fn name(&self, plain: &str) -> String {
        dialect::name(self.dialect, plain)
    }

    pub fn uses_sql(&self) -> bool {
        self.sites().any(|site| site.kind == "sql")
    }

    pub fn table(&self, name: &str) -> Option<&'a TableInfo> {
        self.tables
            .iter()
            .find(|table| table.name.eq_ignore_ascii_case(name))
    }

    pub fn table_of(&self, site: &Site) -> Option<&'a TableInfo> {
        self.table(&site.table()?)
    }

    pub fn is_written(&self, table: &str) -> bool {
        self.sites().any(|site| site.writes() && site.uses(table))
    }

    pub fn is_updated(&self, table: &TableInfo, column: usize) -> bool {
        let updates = |site: &&Site| site.verb == Verb::Update && site.uses(&table.name);
        let mut stored = self
            .sites()
            .filter(updates)
            .flat_map(|site| site.stored(table));
        stored.any(|(own, _)| own == column)
    }

    /// The column and the value by which a statement names one row, if its primary key is one column.
    pub fn row_key(&self, site: &Site) -> Option<(String, String)> {
        let table = self.table_of(site).filter(|_| site.verb != Verb::Insert)?;
        let [key] = table.primary_key[..] else {
            return None;
        };
        let equalities = site.sql.as_ref()?.equalities();
        let (_, value) = equalities
            .iter()
            .find(|(column, _)| table.column(&column.name) == Some(key))?;
        let column = self.name(&table.columns[key].name);
        Some((column, value.to_string())).filter(|_| sql::column(value).is_none())
    }

    /// A name for a new variable, which no step has yet.
    pub fn fresh(&self, wanted: &str) -> String {
        let is_taken = |name: &String| {
            self.sites()
                .any(|site| site.sets(name, self) || variables_in(&site.written).contains(name))
        };
        let others = (2..).map(|nth| format!("{wanted}_{nth}"));
        let mut names = std::iter::once(wanted.to_owned()).chain(others);
        names.find(|name| !is_taken(name)).unwrap_or_default()
    }
}
