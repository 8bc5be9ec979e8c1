//! Expressions, and the steps that call MySQL and Redis.

use std::path::Path;

use locklab_models::flow::{
    Action, Bound, Destination, EntityStep, ListSlot, Loading, Piece, Script, SqlStep, Template,
    Variable,
};
use locklab_models::lua::LuaScript;
use locklab_models::servers::mysql::{ErrorCode, Statement, Value, Verb};
use locklab_models::servers::redis::{Command, Redis, Reply, Word};
use locklab_sim::{Choices, Rig, Sent};
use smol_str::SmolStr;

use super::super::flaw::{At, Flaw};
use super::super::outline::Access;
use super::super::syntax::{Scalar, Step, Text, is_name};
use super::Compiler;

/// What these do can depend on Redis's clock, beyond the end of a TTL.
#[rustfmt::skip]
const TIMED_COMMANDS: [&str; 14] = [
    "EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "TIME", "TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME", "XADD", "XINFO",
    "XPENDING", "XCLAIM", "XAUTOCLAIM",
];

impl Compiler<'_, '_> {
    fn access(&mut self, written: &Step, access: Access) -> Result<(), Flaw> {
        let site = self.site();
        (site.access, site.is_said_unused) = (access, written.unused == Some(true));
        if site.is_said_unused && site.writes() {
            return Err(Flaw::new(site.bytes.clone(), "`unused` is for a read"));
        }
        Ok(())
    }

    pub(super) fn expression(&mut self, written: &At<impl ToString>) -> Result<Bound, Flaw> {
        let text = written.to_string();
        let mut bound = || {
            self.names.check_sql(&text)?;
            let statement = Statement::expression(&text).map_err(|error| error.message)?;
            // A flow's own expressions are in one language, whatever the database.
            let bare = locklab_models::database_after(statement.dialect(), &[])
                .map_err(|error| error.message)?;
            if !statement.uses_tables() {
                bare.check(statement).map_err(|error| error.message)?;
            }
            let nulls = vec![Value::Null; statement.parameters().len()];
            if statement.uses_tables() || statement.evaluate(&nulls) == Err(ErrorCode::UNSUPPORTED)
            {
                return Err(
                    "an expression sees only variables. Read the value in an `sql` step first"
                        .to_owned(),
                );
            }
            self.names.bind(statement)
        };
        bound().map_err(|complaint| written.flaw(complaint))
    }

    pub(super) fn sql(&mut self, written: &At<Step>, text: &Text) -> Result<Action, Flaw> {
        let (query, columns) = self.query(text).map_err(|complaint| text.flaw(complaint))?;
        let statement = query.statement;
        self.site().statement = Some(statement);
        self.access(
            written,
            match statement.verb() {
                Verb::Select if statement.uses_tables() && !statement.sets_variables() => {
                    Access::ReadsSql
                }
                Verb::Select | Verb::Other => Access::None,
                Verb::Insert | Verb::Update | Verb::Delete => Access::WritesSql,
            },
        )?;
        let mut step = SqlStep {
            query,
            results: Vec::new(),
            rows: None,
            changed: None,
            deferred: None,
            entity: self.entity(written, statement)?.map(Box::new),
            is_versioned: written.versioned == Some(true),
            takes_named_lock: statement.takes_named_lock(),
            site: self.counted_site(),
        };
        let into = self.variables(written)?;
        if !statement.writes() || !columns.is_empty() {
            if !statement.writes() && (step.is_versioned || written.deferred == Some(true)) {
                return Err(written.flaw("`deferred` and `versioned` are for a write"));
            }
            if written.deferred == Some(true) {
                return Err(written.flaw(
                    "a write that gives rows back cannot be deferred: Hibernate sends it at once",
                ));
            }
            step.changed = statement.writes().then(|| self.names.set("changed"));
            if into.len() > columns.len() {
                return Err(written.flaw("`into` has more names than the statement has columns"));
            }
            let mut names: Vec<_> = columns.iter().map(|column| self.name_of(column)).collect();
            names.splice(
                ..into.len(),
                written
                    .into
                    .iter()
                    .flat_map(|into| into.all().iter().cloned()),
            );
            step.results = names.iter().map(|name| self.names.set(name)).collect();
            if step.results[into.len()..]
                .iter()
                .any(|variable| matches!(variable, Variable::Process(_)))
            {
                return Err(text.flaw(
                    "a column has the name of a variable of [process]. Give it another with AS",
                ));
            }
            step.rows = self.rows(written, names)?;
            return Ok(Action::Sql(step));
        }
        if written.rows.is_some() || into.len() > usize::from(statement.verb() == Verb::Insert) {
            return Err(written.flaw("a write sets :changed. Only an INSERT takes `into`, with one name for its generated key"));
        }
        if written.deferred == Some(true) {
            if !into.is_empty() {
                return Err(written.flaw("an INSERT whose key is generated cannot be deferred: Hibernate sends it at once"));
            }
            // A later change of the same entity has the same WHERE.
            step.deferred = Some(statement.search_parameters());
            return Ok(Action::Sql(step));
        }
        step.results.push(self.names.set("changed"));
        if statement.verb() == Verb::Insert {
            step.results.push(
                into.first()
                    .copied()
                    .unwrap_or_else(|| self.names.set("generated_key")),
            );
        }
        Ok(Action::Sql(step))
    }

    fn entity(
        &mut self,
        written: &At<Step>,
        statement: Statement,
    ) -> Result<Option<EntityStep>, Flaw> {
        let mysql = self.source.mysql;
        let loading = Loading {
            refreshes: written.refresh == Some(true),
            is_dynamic: written.dynamic_update == Some(true),
        };
        if written.entity == Some(true) {
            self.plan.load_entities()?;
            let versioned = self.source.versioned.iter().copied();
            let load = EntityStep::loading(statement, mysql, loading, versioned);
            return load.map(Some).map_err(|complaint| written.flaw(complaint));
        }
        if loading.refreshes || loading.is_dynamic {
            return Err(
                written.flaw("`refresh` and `dynamic_update` are for a read with `entity = true`")
            );
        }
        let matters = match statement.writes() {
            true => written.deferred == Some(true),
            false => self.source.defers,
        };
        Ok(matters.then(|| EntityStep::of(statement, mysql)).flatten())
    }

    fn query(&mut self, text: &str) -> Result<(Bound, &'static [SmolStr]), String> {
        self.names.check_sql(text)?;
        let statement = self
            .source
            .mysql
            .dialect()
            .statement(text)
            .map_err(|error| error.to_string())?;
        if !statement.writes() && statement.column_names().is_empty() && !statement.sets_variables()
        {
            return Err("a step runs SELECT, INSERT, UPDATE or DELETE. Transactions are `begin` and `commit` steps, and tables are made in `setup`".to_owned());
        }
        let columns = self
            .source
            .mysql
            .column_names(statement)
            .map_err(|error| error.to_string())?;
        let bound = if self.source.is_built_in {
            self.names.bind_by_position(statement)
        } else {
            self.names.bind(statement)
        };
        Ok((bound?, columns))
    }

    /// A column that is one call, as `COUNT(*)`, takes its function's name if that is free.
    fn name_of(&mut self, column: &str) -> String {
        let function = column
            .split_once('(')
            .filter(|(_, rest)| rest.ends_with(')') && !rest.contains('('));
        let Some(name) = function
            .map(|(name, _)| name.trim().to_lowercase())
            .filter(|name| is_name(name) && name != "now")
        else {
            return column.to_owned();
        };
        if self.names.has(&name) && !self.implicit.contains(&name) {
            return column.to_owned();
        }
        self.implicit.push(name.clone());
        name
    }

    fn variables(&mut self, written: &Step) -> Result<Vec<Variable>, Flaw> {
        let Some(into) = &written.into else {
            return Ok(Vec::new());
        };
        let declared = into.all().iter().map(|name| self.names.declare(name));
        declared
            .collect::<Result<_, _>>()
            .map_err(|complaint| into.flaw(complaint))
    }

    fn rows(
        &mut self,
        written: &Step,
        columns: Vec<String>,
    ) -> Result<Option<(ListSlot, Variable)>, Flaw> {
        let Some(name) = &written.rows else {
            return Ok(None);
        };
        if columns
            .iter()
            .any(|column| column.eq_ignore_ascii_case(name))
        {
            return Err(
                name.flaw("a column has this name, and the list's would hide it; choose another")
            );
        }
        self.names
            .set_list(name, columns)
            .map(Some)
            .map_err(|complaint| name.flaw(complaint))
    }

    fn destination(&mut self, written: &Step) -> Result<Destination, Flaw> {
        let (variables, rows) = (
            self.variables(written)?,
            self.rows(written, vec!["value".to_owned()])?,
        );
        Ok(Destination { variables, rows })
    }

    fn templates(&mut self, words: &[At<Scalar>]) -> Result<Vec<Template>, Flaw> {
        let template = |word: &At<Scalar>| {
            self.names
                .template(&word.to_string())
                .map_err(|complaint| word.flaw(complaint))
        };
        words.iter().map(template).collect()
    }

    pub(super) fn redis(
        &mut self,
        written: &Step,
        text: &At<Vec<At<Scalar>>>,
    ) -> Result<Action, Flaw> {
        let words = self.templates(text)?;
        let command = tried(&words).map_err(|complaint| text.flaw(complaint))?;
        self.plan.add_redis_steps()?;
        self.plan
            .allow_for(command.blocks_for().unwrap_or_default());
        self.access(
            written,
            match command.name() {
                Some(
                    "MULTI" | "EXEC" | "DISCARD" | "WATCH" | "UNWATCH" | "WAIT" | "PING" | "TIME",
                ) => Access::None,
                _ if command.is_read() => Access::ReadsRedis,
                _ => Access::WritesRedis,
            },
        )?;
        self.site().may_read_clock = command
            .name()
            .is_some_and(|name| TIMED_COMMANDS.contains(&name));
        Ok(Action::Redis {
            words,
            into: self.destination(written)?,
        })
    }

    pub(super) fn lua(&mut self, written: &Step) -> Result<Action, Flaw> {
        let (place, name, source) = match (&written.lua, &written.lua_file) {
            (Some(source), _) => (source, "script", source.as_str()),
            (_, Some(path)) => {
                let name = Path::new(path.as_str())
                    .file_stem()
                    .and_then(|stem| stem.to_str());
                (
                    path,
                    name.unwrap_or("script"),
                    self.source.includes[&**path].as_str(),
                )
            }
            (None, None) => unreachable!("it is a script's step"),
        };
        let script = Script {
            lua: LuaScript::compile(name, source).map_err(|error| place.flaw(error))?,
            keys: self.templates(written.script_keys.as_deref().unwrap_or_default())?,
            args: self.templates(written.script_args.as_deref().unwrap_or_default())?,
        };
        self.plan.add_redis_steps()?;
        self.access(written, Access::WritesRedis)?;
        self.site().may_read_clock = true;
        Ok(Action::Lua(script, self.destination(written)?))
    }
}

/// Tries the command on an empty server, with 1 for every variable.
fn tried(words: &[Template]) -> Result<Command, String> {
    if !matches!(words.first().map(|Template(pieces)| &pieces[..]), Some([Piece::Text(name)]) if !name.contains(' '))
    {
        return Err(
            "write a command word by word, its name first, as [\"INCR\", \"count:{id}\"]"
                .to_owned(),
        );
    }
    let word = |Template(pieces): &Template| {
        let texts = pieces.iter().map(|piece| {
            if let Piece::Text(text) = piece {
                text.as_str()
            } else {
                "1"
            }
        });
        Word::from(texts.collect::<SmolStr>())
    };
    let command = Command::new(words.iter().map(word));
    command.check().map_err(|error| error.to_string())?;
    if let Some(name @ ("SUBSCRIBE" | "UNSUBSCRIBE")) = command.name() {
        return Err(format!(
            "a step cannot use {name}: it has no way to receive messages. Use `publish` and a [[consumer]]"
        ));
    }
    let mut rig = Rig::new(Redis::single(), Choices::plain());
    rig.send(0, command.clone());
    // The other errors come of the data that is not there.
    let is_of_the_words = |line: &str| {
        [
            "syntax",
            "wrong number",
            "not an integer",
            "not a valid",
            "invalid",
            "Invalid",
            "compiling",
            "not compatible",
        ]
        .iter()
        .any(|sign| line.contains(sign))
    };
    match rig.take_sent().pop() {
        Some((_, Sent::Reply(Reply::Error(line)))) if is_of_the_words(&line) => {
            Err(format!("Redis refuses this command: {line}"))
        }
        _ => Ok(command),
    }
}
