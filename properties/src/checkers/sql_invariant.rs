//! An SQL expression over committed data is true: after every commit, or at the end.

use locklab_models::notes::{Life, Outcome};
use locklab_models::promise::{Invariant, When};
use locklab_models::servers::mysql::{Query, Reply, Statement, Value};
use locklab_models::{Error, MYSQL};

use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct SqlInvariant {
    expression: Statement,
    when: When,
    meaning: Option<&'static str>,
    succeeded: i64,
    unknown: i64,
    /// Whether a fault has ended a request.
    harmed: bool,
    /// Until then NULL is no breach after a commit: the SUM of a table that is still empty is NULL.
    has_been_true: bool,
}

impl SqlInvariant {
    pub fn new(
        &Invariant {
            expression,
            when,
            meaning,
            ..
        }: &Invariant,
    ) -> SqlInvariant {
        SqlInvariant {
            expression,
            when,
            meaning,
            succeeded: 0,
            unknown: 0,
            harmed: false,
            has_been_true: false,
        }
    }

    fn judge(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        let bind = |name: &str| match name {
            _ if name.eq_ignore_ascii_case("succeeded") => Value::Int(self.succeeded),
            _ if name.eq_ignore_ascii_case("unknown") => Value::Int(self.unknown),
            _ => Value::Null,
        };
        let query = Query::new(
            self.expression,
            self.expression.parameters().iter().map(|name| bind(name)),
        );
        let result = match scene.view.peek(MYSQL, &query) {
            Some(Reply::Rows(rows)) if rows[0][0].is_true() => {
                self.has_been_true = true;
                return Ok(());
            }
            Some(Reply::Rows(rows)) if rows[0][0].is_null() && self.awaits_a_value() => {
                return Ok(());
            }
            Some(Reply::Rows(rows)) if rows[0][0] == Value::Null => "is NULL".to_owned(),
            Some(Reply::Rows(_)) => "is false".to_owned(),
            Some(reply) => format!("gives {reply}"),
            None => "cannot be read".to_owned(),
        };
        Err(Breach(
            self.meaning
                .map_or_else(|| format!("{query} {result}"), str::to_owned),
        ))
    }

    fn awaits_a_value(&self) -> bool {
        self.when == When::AfterEveryCommit && !self.has_been_true
    }

    fn is_judged(&self) -> bool {
        !(self.when == When::AtAnUnharmedEnd && self.harmed)
    }
}

impl Checker for SqlInvariant {
    fn heeds(&self) -> &'static [Topic] {
        match self.when {
            When::AfterEveryCommit => &[Topic::Commit],
            _ => &[Topic::Answer, Topic::Death],
        }
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        match (self.when, fact) {
            (When::AfterEveryCommit, Fact::Committed(_)) => return self.judge(scene),
            (When::AfterEveryCommit, _) => {}
            (_, Fact::Life(_, Life::Answered(Outcome::Succeeded))) => self.succeeded += 1,
            (_, Fact::Life(_, Life::Answered(Outcome::Failed(Error::Host(_))))) => {
                self.harmed = true
            }
            _ if fact.killed().is_some()
                || matches!(fact, Fact::Life(_, Life::Answered(Outcome::Unknown(_)))) =>
            {
                self.unknown += 1;
                self.harmed = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        if self.is_judged() {
            self.judge(scene)
        } else {
            Ok(())
        }
    }

    fn witnessed(&self, ledger: &Ledger, _: &Custodies) -> bool {
        ledger.overlapped && self.is_judged() && !self.awaits_a_value()
    }
}
