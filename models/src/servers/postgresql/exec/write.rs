//! INSERT, UPDATE and DELETE, row by row.

use super::super::plan::write::{Insert, Modify, Target, Upsert};
use super::super::row_locks::{Attempt, Claim, Purpose};
use super::super::serializable::Read;
use super::super::session::Logged;
use super::super::storage::{RowMode, Stamp, Tid, Writer};
use super::search::{Frame, GO_ON, clear, load, place};
use super::{Exec, Output, Result, Step};
use crate::sql::eval::Host;
use crate::sql::sqlstate::{
    CARDINALITY_VIOLATION, CHECK_VIOLATION, NOT_NULL_VIOLATION, SERIALIZATION_FAILURE,
};
use crate::sql::tree::Expr;
use crate::sql::{Row, Value};

impl Exec<'_, '_> {
    /// Computes a row's generated columns, and holds it to NOT NULL and CHECK.
    fn complete(&self, target: &Target, mut row: Vec<Value>) -> Result<Row> {
        for (column, expr) in &target.generated {
            row[*column] = self.scope(&[]).on(&row).value(expr)?;
        }
        let columns = &self.store.read(|db| db.schema).table(target.table).columns;
        if columns
            .iter()
            .zip(&row)
            .any(|(column, value)| !column.nullable && value.is_null())
        {
            return Err(NOT_NULL_VIOLATION);
        }
        for check in &target.checks {
            if self.scope(&[]).on(&row).value(check)? == Value::Int(0) {
                return Err(CHECK_VIOLATION);
            }
        }
        Ok(row.into_iter().collect())
    }

    fn assigned(
        &self,
        target: &Target,
        assignments: &[(usize, Expr)],
        frame: &[Value],
    ) -> Result<Row> {
        let mut row = frame[target.slots.clone()].to_vec();
        for (column, value) in assignments {
            row[*column] = self.scope(frame).value(value)?;
        }
        self.complete(target, row)
    }

    /// Counts a row that has been written, and queues what is to be checked of it.
    fn written(
        &self,
        target: &Target,
        (old, new): (Option<Tid>, Option<Tid>),
        frame: &mut Frame,
        output: &mut Output,
    ) -> Result {
        self.queue_foreign_keys(target.table, old, new)?;
        let (conn, live) = (self.me()?.conn, &mut *self.store.live()?);
        if let Some(request) =
            live.run.call.by.filter(|_| {
                live.run.query.work && !std::mem::replace(&mut live.run.has_worked, true)
            })
        {
            live.db
                .transaction(conn)
                .log
                .push((live.command, Logged::Work(request)));
        }
        output.count += 1;
        let Some(returning) = &target.returning else {
            return Ok(());
        };
        for (slots, tid) in [
            (&returning.old, old),
            (&returning.new, new),
            (&target.slots, new.or(old)),
        ] {
            match tid {
                Some(tid) => load(frame, slots, &live.db.heaps[tid].row, tid.at),
                None => clear(frame, slots),
            }
        }
        // It stands for `xmax`, by which an upsert tells an insert from an update.
        frame[returning.old.end] = Value::Int(old.is_some().into());
        Ok(())
    }

    fn finish_row(
        &self,
        target: &Target,
        versions: (Option<Tid>, Option<Tid>),
        frame: &mut Frame,
        output: &mut Output,
    ) -> Result {
        self.written(target, versions, frame, output)?;
        if let Some(returning) = &target.returning {
            output.rows.push(
                self.scope(frame)
                    .values(&returning.items)?
                    .into_iter()
                    .collect(),
            );
        }
        Ok(())
    }

    pub(super) fn insert(&self, insert: &Insert, frame: &mut Frame) -> Result<Output> {
        let mut output = Output::default();
        let mut store = |values: &[Expr], frame: &mut Frame| {
            let row =
                self.complete(&insert.target, self.scope(frame).values(values)?.into_vec())?;
            let Some((old, new)) = self.insert_row(insert, &row, frame)? else {
                return Ok(());
            };
            output.generated_key = output
                .generated_key
                .or_else(|| self.row(new)[insert.generated_key?].as_int());
            self.finish_row(&insert.target, (old, Some(new)), frame, &mut output)
        };
        match &insert.source {
            None => insert
                .rows
                .iter()
                .try_for_each(|values| store(values, frame))?,
            Some((id, slots)) => self.rows(*id, frame)?.iter().try_for_each(|row| {
                frame[slots.clone()].clone_from_slice(row);
                store(&insert.rows[0], frame)
            })?,
        }
        Ok(output)
    }

    /// The version that it has replaced, if any, and the new one. `None` if it has done nothing.
    fn insert_row(
        &self,
        insert: &Insert,
        row: &Row,
        frame: &mut Frame,
    ) -> Result<Option<(Option<Tid>, Tid)>> {
        let table = insert.target.table;
        loop {
            let attempt = self.act(|live, me| {
                for nth in &insert.arbiters {
                    if let Some(rival) = live.db.lasting_rival(me.conn, (table, *nth), row, None)? {
                        return Ok(Step::Row(Attempt::Updated(rival)));
                    }
                }
                live.db
                    .serializable
                    .write(me.conn, |read| *read == Read::Table(table))?;
                Ok(Step::Row(Attempt::Got(live.db.add_version(
                    table,
                    row,
                    Stamp::Open(me),
                    None,
                )?)))
            })?;
            match (attempt.attempt(), &insert.upsert) {
                (Attempt::Got(new), _) if self.index(new, &insert.arbiters)? => {
                    return Ok(Some((None, new)));
                }
                (Attempt::Updated(rival), None) => return self.require_seen(rival).map(|()| None),
                (Attempt::Updated(rival), Some(upsert)) => {
                    match self.lock_rival(rival, upsert.mode)? {
                        Attempt::Got(_) => {
                            return Ok(self
                                .upsert(&insert.target, upsert, (rival, row), frame)?
                                .map(|new| (Some(rival), new)));
                        }
                        Attempt::Updated(_) | Attempt::Deleted if self.keeps_its_snapshot => {
                            return Err(SERIALIZATION_FAILURE);
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    /// Where the snapshot lasts, ON CONFLICT may not act on a row that it does not see. To meet the row is no
    /// read at SERIALIZABLE, so another transaction may change it unnoticed.
    fn require_seen(&self, tid: Tid) -> Result {
        let (created, conn) = (self.store.read(|db| db.heaps[tid].created), self.me()?.conn);
        if self.keeps_its_snapshot && !self.snapshot.includes(created) && !created.is_by(conn) {
            return Err(SERIALIZATION_FAILURE);
        }
        Ok(())
    }

    fn lock_rival(&self, tid: Tid, mode: RowMode) -> Result<Attempt> {
        let lock = |live: &mut super::Live<'_>, me: Writer| match live.db.heaps[tid].created
            == Stamp::Open(me)
        {
            true => Err(CARDINALITY_VIOLATION),
            false => live.lock_row(me, tid, Claim::waiting(mode, Purpose::Recheck)),
        };
        self.act(lock).map(Step::attempt)
    }

    fn upsert(
        &self,
        target: &Target,
        upsert: &Upsert,
        (old, proposed): (Tid, &Row),
        frame: &mut Frame,
    ) -> Result<Option<Tid>> {
        self.require_seen(old)?;
        load(frame, &target.slots, &self.row(old), old.at);
        load(frame, &upsert.excluded, proposed, 0);
        if !self.scope(frame).passes(&upsert.filter)? {
            return Ok(None);
        }
        let new = self.assigned(target, &upsert.assignments, frame)?;
        match self
            .store
            .once(|live| {
                live.replace(
                    self.me()?,
                    old,
                    Some(&new),
                    self.mode_of(old, Some(&new), live.db),
                )
            })?
            .attempt()
        {
            Attempt::Got(new) => self.index(new, &[]).map(|_| Some(new)),
            _ => Ok(None),
        }
    }

    /// An update that leaves each key as it is lets children be added meanwhile.
    fn mode_of(&self, old: Tid, new: Option<&Row>, db: &super::Postgresql) -> RowMode {
        let keeps_keys = |new: &Row| {
            db.schema.keys[old.table]
                .referable
                .iter()
                .all(|column| db.heaps[old].row[*column] == new[*column])
        };
        if new.is_some_and(keeps_keys) {
            RowMode::NoKeyUpdate
        } else {
            RowMode::Update
        }
    }

    pub(super) fn modify(&self, modify: &Modify, frame: &mut Frame) -> Result<Output> {
        let mut output = Output::default();
        // The search goes on with the rows that it had.
        self.search(&modify.search, &[], frame, &mut |frame| {
            self.modify_row(modify, &mut frame.clone(), &mut output)
                .and(GO_ON)
        })?;
        Ok(output)
    }

    fn modify_row(
        &self,
        Modify {
            target,
            search,
            assignments,
        }: &Modify,
        frame: &mut Frame,
        output: &mut Output,
    ) -> Result {
        let mut has_it = false;
        loop {
            let old = place(frame, target.table, &target.slots);
            let new = (!assignments.is_empty())
                .then(|| self.assigned(target, assignments, frame))
                .transpose()?;
            let mode = self.store.read(|db| self.mode_of(old, new.as_ref(), db));
            let claim = Claim::waiting(mode, Purpose::Recheck);
            let replace =
                |live: &mut super::Live<'_>, me| live.replace(me, old, new.as_ref(), mode);
            let step = if has_it {
                self.store.once(|live| replace(live, self.me()?))
            } else {
                self.act(replace)
            };
            let newest = match step?.attempt() {
                Attempt::Got(_)
                    if self.crosscheck.is_some_and(|snapshot| {
                        !snapshot.includes(self.store.read(|db| db.heaps[old].created))
                    }) =>
                {
                    return Err(SERIALIZATION_FAILURE);
                }
                Attempt::Got(next) => {
                    let next = new
                        .map(|_| self.index(next, &[]).map(|_| next))
                        .transpose()?;
                    return self.finish_row(target, (Some(old), next), frame, output);
                }
                // It begins again at the version that it found, and so behind the others that want that.
                Attempt::Updated(_) if !self.keeps_its_snapshot => {
                    let again = self
                        .store
                        .once(|live| live.lock_row(self.me()?, old, claim))?;
                    self.follow(again.attempt(), claim)?
                }
                other => self.follow(other, claim)?,
            };
            let Some(newest) = newest else {
                return Ok(());
            };
            load(frame, &target.slots, &self.row(newest), newest.at);
            has_it = self.recheck(&search.from, frame)?;
            if !has_it {
                return Ok(());
            }
        }
    }
}

impl super::Live<'_> {
    /// Locks a version, and updates or deletes it. What it has got is the new version, if there is one.
    fn replace(&mut self, me: Writer, old: Tid, new: Option<&Row>, mode: RowMode) -> Result<Step> {
        let attempt =
            self.db
                .lock_row(me, old, Claim::waiting(mode, Purpose::Write), self.races)?;
        if attempt != Attempt::Got(old) {
            return Ok(Step::Row(attempt));
        }
        self.db.serializable.write(me.conn, |read| {
            [
                Read::Row(old),
                Read::Page(old.table),
                Read::Table(old.table),
            ]
            .contains(read)
        })?;
        if self.db.transaction(me.conn).savepoints.is_empty() {
            self.db.serializable.forget_row(me.conn, old);
        }
        Ok(Step::Row(Attempt::Got(
            self.db.end_version(me, old, new)?.unwrap_or(old),
        )))
    }
}
