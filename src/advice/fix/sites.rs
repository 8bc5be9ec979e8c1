//! A file's steps in the order in which they run, with methods put in place of their calls.

use locklab_models::flow::SiteId;
use locklab_models::servers::mysql::{Statement, TableInfo, Verb};
use sqlparser::ast::SelectItem;
use toml_edit::{InlineTable, Value};

use super::draft::{BlockPath, Draft, Place, ROUTINES};
use crate::advice::sql::{self, Sql};
use crate::design::scenario::Outline;

/// A step, and what is around it. Other steps go by their places in the routine.
pub(super) struct Site {
    pub id: SiteId,
    pub place: Place,
    pub step: InlineTable,
    pub sql: Option<Sql>,
    pub verb: Verb,
    /// The step that holds it or calls its method.
    pub parent: Option<usize>,
    /// The `begin` of its real transaction. A `begin` has that of the one around it.
    pub transaction: Option<usize>,
    /// For a `begin` its `commit`, and for a `lock` its `unlock`.
    pub end: Option<usize>,
    /// It runs only on an error, after the transaction, or on another thread.
    pub is_aside: bool,
}

/// A request, a consumer or a job.
pub(super) struct Routine {
    pub is_consumer: bool,
    pub sites: Vec<Site>,
}

/// All that a rewrite looks at.
pub(super) struct Flow<'a> {
    pub routines: Vec<Routine>,
    pub tables: &'a [TableInfo],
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

impl Site {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.step.get(key)?.as_str()
    }

    pub fn has(&self, key: &str) -> bool {
        self.step.contains_key(key)
    }

    /// The words of a `redis` step.
    pub fn words(&self) -> Vec<String> {
        let words = self
            .step
            .get("redis")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        words
            .map(|word| {
                word.as_str()
                    .map_or_else(|| word.to_string().trim().to_owned(), str::to_owned)
            })
            .collect()
    }

    /// The table that its statement names first.
    pub fn table(&self) -> Option<String> {
        Some(self.sql.as_ref()?.sources().first()?.table.to_lowercase())
    }

    pub fn uses(&self, table: &str) -> bool {
        self.sql
            .iter()
            .flat_map(Sql::sources)
            .any(|source| source.table.eq_ignore_ascii_case(table))
    }

    pub fn reads(&self) -> bool {
        self.verb == Verb::Select && self.table().is_some()
    }

    pub fn writes(&self) -> bool {
        matches!(self.verb, Verb::Insert | Verb::Update | Verb::Delete)
    }

    pub fn is_locking(&self) -> bool {
        self.sql.as_ref().is_some_and(Sql::is_locking)
    }

    /// The condition on which it ends its request or its method.
    pub fn exit(&self) -> Option<&str> {
        self.text("refuse_if").or(self
            .text("if")
            .filter(|_| self.has("return") || self.has("throw")))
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
                        results.extend(sql::function(expr).map(|name| (name.to_lowercase(), None)))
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
        results
    }

    fn sets(&self, variable: &str, flow: &Flow<'_>) -> bool {
        let assigned = self.step.get("set").and_then(Value::as_inline_table);
        assigned.is_some_and(|set| {
            set.iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(variable))
        }) || self
            .text("into")
            .is_some_and(|name| name.eq_ignore_ascii_case(variable))
            || self.results(flow).iter().any(|(name, _)| name == variable)
    }
}

impl Routine {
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

    /// The steps of one list that are or hold these two.
    pub fn siblings(&self, one: usize, other: usize) -> Option<(usize, usize)> {
        self.ancestors(one).find_map(|one| {
            let is_beside = |other: &usize| {
                self.sites[*other].parent == self.sites[one].parent
                    && self.sites[*other].place.block == self.sites[one].place.block
            };
            Some((one, self.ancestors(other).find(is_beside)?))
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
}

/// The parser lacks the older spelling.
pub(super) fn with_for_share(statement: &str) -> String {
    match statement.to_ascii_lowercase().rfind("lock in share mode") {
        Some(at) => format!("{}FOR SHARE", &statement[..at]),
        None => statement.to_owned(),
    }
}

impl<'a> Flow<'a> {
    /// `outline` is that of the draft's text. `None` if the draft cannot be edited.
    pub fn of(draft: &Draft, outline: &Outline, tables: &'a [TableInfo]) -> Option<Flow<'a>> {
        let started = ROUTINES.into_iter().filter(|kind| *kind != "method");
        let tables_of = |kind| (0..draft.routines(kind).len()).map(move |nth| (kind, nth));
        let paths: Vec<_> = started.flat_map(tables_of).collect();
        let routine = |(kind, _): &(&str, usize)| Routine {
            is_consumer: *kind == "consumer",
            sites: Vec::new(),
        };
        let mut routines: Vec<_> = paths.iter().map(routine).collect();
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
            let block = match site.parent.map(|own| &outline[own]).zip(parent) {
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
            let step = draft.step(&place)?.clone();
            let is_aside = |list: SiteId| {
                let key = outline[list].key.as_str();
                key.starts_with("catch") || key.starts_with("after_") || key == "async"
            };
            sites.push(Site {
                id,
                sql: (site.statement).and_then(|own| Sql::parse(&with_for_share(own.text()))),
                verb: site.statement.map_or(Verb::Other, Statement::verb),
                transaction: place_of(site.transaction),
                end: place_of(site.end),
                is_aside: around().any(is_aside),
                place,
                step,
                parent,
            });
        }
        Some(Flow { routines, tables })
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> + Clone {
        self.routines.iter().flat_map(|routine| &routine.sites)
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

    /// The column and the value by which a statement names one row, if its primary key is one column.
    pub fn row_key(&self, site: &Site) -> Option<(String, String)> {
        let table = self.table_of(site).filter(|_| site.verb != Verb::Insert)?;
        let [key] = table.primary_key[..] else {
            return None;
        };
        let equalities = site.sql.as_ref()?.equalities();
        let (column, value) = equalities
            .iter()
            .find(|(column, _)| table.column(&column.name) == Some(key))?;
        Some((name(&column.name), value.to_string())).filter(|_| sql::column(value).is_none())
    }
}

/// A table or a column as SQL must name it.
pub(super) fn name(plain: &str) -> String {
    const RESERVED: [&str; 16] = [
        "key",
        "order",
        "group",
        "index",
        "limit",
        "lock",
        "rank",
        "read",
        "release",
        "row",
        "rows",
        "table",
        "to",
        "from",
        "usage",
        "condition",
    ];
    let is_plain = plain
        .chars()
        .all(|letter| letter.is_alphanumeric() || letter == '_');
    if is_plain && !RESERVED.contains(&plain.to_lowercase().as_str()) {
        plain.to_owned()
    } else {
        format!("`{plain}`")
    }
}
