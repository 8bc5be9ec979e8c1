//! An SQL expression over committed data is true: after every commit, or at the end.

use locklab_models::notes::{Life, Outcome};
use locklab_models::promise::{Invariant, When};
use locklab_models::servers::mysql::{Query, Reply, Statement, Value};
use locklab_models::{Error, MYSQL};

use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene};

#[derive(Clone, Hash)]
pub(crate) struct SqlInvariant {
    expression: Statement,
    when: When,
    meaning: Option<&'static str>,
    succeeded: i64,
    unknown: i64,
    /// Whether a fault has ended a request.
    harmed: bool,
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
        }
    }

    fn judge(&self, scene: &Scene<'_>) -> Result<(), Breach> {
        let bind = |name: &str| match name {
            "succeeded" => Value::Int(self.succeeded),
            "unknown" => Value::Int(self.unknown),
            _ => Value::Null,
        };
        let query = Query::new(
            self.expression,
            self.expression.parameters().iter().map(|name| bind(name)),
        );
        let result = match scene.view.peek(MYSQL, &query) {
            Some(Reply::Rows(rows)) if rows[0][0].is_true() => return Ok(()),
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

    fn is_judged(&self) -> bool {
        !(self.when == When::AtAnUnharmedEnd && self.harmed)
    }
}

impl Checker for SqlInvariant {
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
        ledger.overlapped && self.is_judged()
    }
}
