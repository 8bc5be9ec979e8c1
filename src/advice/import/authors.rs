//! Who wrote a statement: which framework, by its habits, and which method, by a comment's tags.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use smol_str::SmolStr;

use super::logs::Format;
use super::words::pattern;
use crate::design::scenario::Framework;

/// Later statements tell nothing new.
const STATEMENTS_MAX: usize = 2000;

/// Each is written by one framework only.
#[rustfmt::skip]
const HABITS: [(Framework, &str); 6] = [
    (Framework::Spring, r"\b[a-z]+\d+_\d*\.\w|mysql-connector-j|framework='spring"),
    (Framework::Django, r#"[`"] = \S+ LIMIT 21\b|@@sql_auto_is_null|AS [`"](a|__count)[`"] FROM|framework='django"#),
    (Framework::Rails, r#"^SELECT +[`"]\w+[`"]\.\* FROM|SELECT +1 AS one FROM|SAVEPOINT active_record"#),
    (Framework::Sqlalchemy, r"^SELECT \w+\.\w+(, \w+\.\w+)* \n|\w+\.\w+ AS \w+_\w+ \nFROM|SAVEPOINT sa_savepoint"),
    (Framework::Prisma, r#"[`"]\w+[`"]\.[`"]\w+[`"]\.[`"]\w+[`"].* 1=1\b"#),
    (Framework::Go, r#"^SELECT \* FROM [`"]\w+[`"] WHERE .* ORDER BY [`"]\w+[`"]\.[`"]\w+[`"] LIMIT|db_driver='(go|database)|^-- name: \w+ :"#),
];

/// How many statements had each of the habits.
#[derive(Default)]
pub(super) struct Clues {
    counts: [usize; HABITS.len()],
    statements: usize,
}

impl Clues {
    pub fn add(&mut self, format: Format, statement: &str) {
        static ALL: LazyLock<RegexSet> = LazyLock::new(|| {
            RegexSet::new(HABITS.map(|(_, habit)| habit)).expect("the patterns are valid")
        });
        self.statements += 1;
        if self.statements <= STATEMENTS_MAX {
            self.counts[0] += usize::from(format.is_the_applications());
            for nth in ALL.matches(statement) {
                self.counts[nth] += 1;
            }
        }
    }

    pub fn framework(&self) -> Option<Framework> {
        let (count, (framework, _)) = self
            .counts
            .iter()
            .zip(HABITS)
            .max_by_key(|(count, _)| **count)?;
        (*count > 0).then_some(framework)
    }
}

/// As `orders.create`, from the tags of sqlcommenter, Marginalia or Rails's query logs.
pub(super) fn method_in(comment: &str) -> Option<SmolStr> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\b(controller|action|job|route)(?:='|:)([^',]+)"));
    let tag = |name: &str| {
        let found = TAG.captures_iter(comment).find(|tag| &tag[1] == name)?;
        Some(found.get(2)?.as_str().trim())
    };
    let parts = Vec::from_iter([tag("controller"), tag("action")].into_iter().flatten());
    let method = Some(parts.join(".")).filter(|method| !method.is_empty());
    method
        .map(SmolStr::from)
        .or(tag("job").or(tag("route")).map(SmolStr::from))
}
