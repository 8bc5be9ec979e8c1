//! Unique keys, exclusion constraints and foreign keys: at once, at the end of the statement, or at COMMIT.

use smol_str::SmolStr;

use super::super::rows::order;
use super::super::schema::{Index, Schema, TableId};
use super::super::serializable::Read;
use super::super::session::Logged;
use super::super::storage::{Snapshot, Tid, Writer};
use super::{Exec, Live, Output, Result, Step};
use crate::servers::database::Statement;
use crate::servers::database::races::RacePoint;
use crate::sql::eval::{Host, Values};
use crate::sql::sqlstate::{
    EXCLUSION_VIOLATION, FOREIGN_KEY_VIOLATION, RESTRICT_VIOLATION, UNDEFINED_OBJECT,
    UNIQUE_VIOLATION, WRONG_OBJECT_TYPE,
};
use crate::sql::tree::{Reaction, Timing};
use crate::sql::{ErrorCode, Value};

/// A check or an action that a written row has set off.
#[derive(Clone, Copy, Hash)]
pub enum Event {
    /// This index may have another row with its key.
    Key(Tid, usize),
    /// It needs a parent by this foreign key.
    Child(Tid, usize),
    /// The key that children refer to is gone from this version, which is deleted or has this successor.
    Parent(Tid, Option<Tid>, usize),
}

/// What came of giving a new version to the indexes.
const INDEXED: u32 = 0;
const IN_DOUBT: u32 = 1;
const WITHDRAWN: u32 = 2;

impl Event {
    /// The name of its constraint, and when that is checked.
    fn constraint(self, schema: &Schema) -> (&SmolStr, Timing) {
        match self {
            Event::Key(tid, nth) => {
                let index = &schema.keys[tid.table].indexes[nth];
                (&index.name, index.timing)
            }
            Event::Child(_, nth) => (
                &schema.foreign_keys[nth].name,
                schema.foreign_keys[nth].timing,
            ),
            Event::Parent(_, new, nth) => {
                let key = &schema.foreign_keys[nth];
                let (reaction, _) = if new.is_some() {
                    key.on_update
                } else {
                    key.on_delete
                };
                (
                    &key.name,
                    if reaction == Reaction::NoAction {
                        key.timing
                    } else {
                        Timing::Immediate
                    },
                )
            }
        }
    }
}

impl Index {
    fn violation(&self) -> ErrorCode {
        if self.is_unique() {
            UNIQUE_VIOLATION
        } else {
            EXCLUSION_VIOLATION
        }
    }
}

impl Live<'_> {
    /// A unique index is searched before it takes a version. An exclusion constraint's takes it first.
    fn enter(&mut self, me: Writer, tid: Tid, nth: usize, is_arbiter: bool) -> Result<u32> {
        let (index, row) = (
            &self.db.schema.keys[tid.table].indexes[nth],
            self.db.heaps[tid].row.clone(),
        );
        let mut outcome = INDEXED;
        if !index.is_unique() {
            self.db.heaps[tid].indexed = nth + 1;
        }
        if is_arbiter || index.timing != Timing::Immediate {
            if self
                .db
                .rival(me.conn, (tid.table, nth), &row, Some(tid))?
                .is_some()
            {
                outcome = if is_arbiter { WITHDRAWN } else { IN_DOUBT };
            }
        } else if self
            .db
            .lasting_rival(me.conn, (tid.table, nth), &row, Some(tid))?
            .is_some()
        {
            outcome = WITHDRAWN;
        }
        // One that has looked for the key, and not found it, is told that it may try again.
        if let Some(key) = index
            .key(&row)?
            .filter(|_| self.db.serializable.watches(me.conn))
        {
            self.db.serializable.write(me.conn, |read| match read {
                Read::Keys(table, index, bounds) => {
                    (*table, *index) == (tid.table, nth)
                        && bounds.iter().all(|bound| bound.admits(&key))
                }
                _ => false,
            })?;
        }
        match outcome {
            WITHDRAWN if !is_arbiter => return Err(index.violation()),
            WITHDRAWN => {
                self.db
                    .transaction(me.conn)
                    .log
                    .retain(|(_, logged)| !matches!(logged, Logged::Created(own) if *own == tid));
                self.db.remove_version(tid);
                self.db.wake_waiters(Writer { command: 0, ..me });
            }
            _ => self.db.heaps[tid].indexed = nth + 1,
        }
        Ok(outcome)
    }
}

impl Exec<'_, '_> {
    /// Gives a new version to each index in turn. False if one of the `arbiters` has refused it, and it is gone.
    pub(super) fn index(&self, tid: Tid, arbiters: &[usize]) -> Result<bool> {
        let (me, indexes) = (
            self.me()?,
            &self.store.read(|db| db.schema).keys[tid.table].indexes,
        );
        // Two upserts can both find the key free, and then meet in another index.
        if !arbiters.is_empty()
            && indexes
                .iter()
                .enumerate()
                .any(|(nth, index)| index.is_unique() && !arbiters.contains(&nth))
        {
            self.store.live()?.pause(RacePoint::AfterLooking)?;
        }
        for (nth, index) in indexes.iter().enumerate() {
            if !index.conflict.is_empty()
                && index.timing == Timing::Immediate
                && !arbiters.contains(&nth)
            {
                self.store.once(|live| {
                    let version = &mut live.db.heaps[tid];
                    version.indexed = version.indexed.max(nth + 1);
                    Ok(Step::Done)
                })?;
                self.store.live()?.pause(RacePoint::BetweenLocks)?;
            }
            let enter = |live: &mut Live<'_>| match live.db.heaps[tid].root == tid.at {
                true => live
                    .enter(me, tid, nth, arbiters.contains(&nth))
                    .map(Step::Number),
                false => Ok(Step::Number(INDEXED)),
            };
            match self.store.once(enter)?.number() {
                IN_DOUBT => self.store.live()?.events.push(Event::Key(tid, nth)),
                WITHDRAWN => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }

    fn key(&self, tid: Tid, columns: &[usize]) -> Values {
        let row = self.row(tid);
        columns.iter().map(|column| row[*column].clone()).collect()
    }

    pub(super) fn queue_foreign_keys(
        &self,
        table: TableId,
        old: Option<Tid>,
        new: Option<Tid>,
    ) -> Result {
        let (conn, keys) = (
            self.me()?.conn,
            &self.store.read(|db| db.schema).foreign_keys,
        );
        let is_whole =
            |tid: &Tid, columns: &[usize]| !self.key(*tid, columns).iter().any(Value::is_null);
        let is_kept = |columns: &[usize]| {
            old.zip(new).is_some_and(|(old, new)| {
                order(&self.key(old, columns), &self.key(new, columns)).is_eq()
            })
        };
        let parents = keys
            .iter()
            .enumerate()
            .filter(|(_, key)| key.parent == table && !is_kept(&key.parent_columns));
        let parents = parents.filter_map(|(nth, key)| {
            Some(Event::Parent(
                old.filter(|old| is_whole(old, &key.parent_columns))?,
                new,
                nth,
            ))
        });
        // The check of the version before may not have run yet, and now never will.
        let is_own = old.is_some_and(|old| self.store.read(|db| db.heaps[old].created.is_by(conn)));
        let children = keys
            .iter()
            .enumerate()
            .filter(|(_, key)| key.child == table && (is_own || !is_kept(&key.columns)));
        let children = children.filter_map(|(nth, key)| {
            Some(Event::Child(
                new.filter(|new| is_whole(new, &key.columns))?,
                nth,
            ))
        });
        let events: Vec<_> = parents.chain(children).collect();
        self.store.live()?.events.extend(events);
        Ok(())
    }

    pub(super) fn set_constraints(&self, names: &[SmolStr], are_deferred: bool) -> Result {
        let (conn, schema) = (self.me()?.conn, self.store.read(|db| db.schema));
        let indexes = schema
            .keys
            .iter()
            .flat_map(|keys| &keys.indexes)
            .map(|index| (&index.name, index.timing));
        let all = indexes.chain(
            schema
                .foreign_keys
                .iter()
                .map(|key| (&key.name, key.timing)),
        );
        for name in names {
            let (_, timing) = all
                .clone()
                .find(|(own, _)| *own == name)
                .ok_or(UNDEFINED_OBJECT)?;
            if timing == Timing::Immediate && are_deferred {
                return Err(WRONG_OBJECT_TYPE);
            }
        }
        self.store.once(|live| {
            let each = names
                .iter()
                .cloned()
                .map(Some)
                .chain(names.is_empty().then_some(None));
            live.db
                .transaction(conn)
                .state
                .timings
                .extend(each.map(|name| (name, are_deferred)));
            Ok(Step::Done)
        })?;
        self.fire_deferred(false)
    }

    /// Ends a statement. If it `commits`, nothing is put off any longer.
    pub(super) fn fire_events(&self, commits: bool) -> Result {
        let conn = self.me()?.conn;
        let put_off = self.fire(false)?;
        if !put_off.is_empty() {
            self.store.once(|live| {
                // The set-up checks its rows when it has them all.
                let is_set_up = live.db.is_set_up;
                live.db
                    .transaction(conn)
                    .state
                    .deferred
                    .extend(put_off.into_iter().filter(|_| is_set_up));
                Ok(Step::Done)
            })?;
        }
        if commits {
            self.fire_deferred(true)
        } else {
            Ok(())
        }
    }

    /// The events stay with the transaction until all have fired, since a wait brings the statement back here.
    fn fire_deferred(&self, is_all: bool) -> Result {
        let conn = self.me()?.conn;
        {
            let live = &mut *self.store.live()?;
            if live.db.transaction(conn).state.deferred.is_empty() {
                return Ok(());
            }
            live.events = live.db.transaction(conn).state.deferred.clone();
        }
        let put_off = self.fire(is_all)?;
        if !is_all {
            self.store.live()?.db.transaction(conn).state.deferred = put_off;
        }
        Ok(())
    }

    /// Fires the queued events, and those that they set off. Returns those that are deferred.
    fn fire(&self, is_all: bool) -> Result<Vec<Event>> {
        let (conn, schema, mut put_off) =
            (self.me()?.conn, self.store.read(|db| db.schema), Vec::new());
        loop {
            let events = std::mem::take(&mut self.store.live()?.events);
            if events.is_empty() {
                return Ok(put_off);
            }
            for event in events {
                let (name, timing) = event.constraint(schema);
                let is_about_it = |(own, _): &&(Option<SmolStr>, bool)| {
                    own.as_ref().is_none_or(|own| own == name)
                };
                let said = self
                    .store
                    .live()?
                    .db
                    .transaction(conn)
                    .state
                    .timings
                    .iter()
                    .rfind(is_about_it)
                    .map(|(_, is_deferred)| *is_deferred);
                match !is_all
                    && timing != Timing::Immediate
                    && said.unwrap_or(timing == Timing::Deferred)
                {
                    true => put_off.push(event),
                    false => self.fire_one(event, schema)?,
                }
            }
        }
    }

    fn fire_one(&self, event: Event, schema: &'static Schema) -> Result {
        self.spend(1)?;
        match event {
            Event::Key(tid, nth) => {
                let recheck = |live: &mut Live<'_>, me: Writer| {
                    let root = live.db.heaps[tid].root;
                    let newest = live
                        .db
                        .heaps
                        .chain(tid)
                        .find(|version| version.ended.is_none() && version.root == root)
                        .cloned();
                    let rival = newest.map(|own| {
                        live.db.lasting_rival(
                            me.conn,
                            (tid.table, nth),
                            &own.row,
                            Some(Tid { at: own.at, ..tid }),
                        )
                    });
                    rival.transpose()?.flatten().map_or(Ok(Step::Done), |_| {
                        Err(schema.keys[tid.table].indexes[nth].violation())
                    })
                };
                self.act(recheck).map(drop)
            }
            Event::Child(tid, nth) => {
                let key = &schema.foreign_keys[nth];
                let is_current = self
                    .store
                    .once(|live| Ok(Step::Number(live.db.heaps[tid].ended.is_none().into())))?
                    .number()
                    == 1;
                let is_orphan = is_current
                    && self
                        .enforce(key.finds_parent, &self.key(tid, &key.columns), false)?
                        .rows
                        .is_empty();
                if is_orphan {
                    Err(FOREIGN_KEY_VIOLATION)
                } else {
                    Ok(())
                }
            }
            Event::Parent(old, new, nth) => {
                let key = &schema.foreign_keys[nth];
                let ((reaction, statement), lost) = (
                    if new.is_some() {
                        key.on_update
                    } else {
                        key.on_delete
                    },
                    self.key(old, &key.parent_columns),
                );
                if !matches!(reaction, Reaction::NoAction | Reaction::Restrict) {
                    let given = new
                        .filter(|_| reaction == Reaction::Cascade)
                        .map(|new| self.key(new, &key.parent_columns));
                    self.enforce(
                        statement,
                        &[&given.unwrap_or_default()[..], &lost].concat(),
                        true,
                    )?;
                }
                let is_settled = match reaction {
                    Reaction::Cascade | Reaction::SetNull => true,
                    Reaction::Restrict => false,
                    // Another row may have the key by now.
                    Reaction::NoAction | Reaction::SetDefault => {
                        !self.enforce(key.finds_parent, &lost, true)?.rows.is_empty()
                    }
                };
                match is_settled || self.enforce(key.finds_child, &lost, true)?.rows.is_empty() {
                    true => Ok(()),
                    false => Err(if reaction == Reaction::Restrict {
                        RESTRICT_VIOLATION
                    } else {
                        FOREIGN_KEY_VIOLATION
                    }),
                }
            }
        }
    }

    /// Runs a statement of a foreign key. One that `sees_all` looks past a snapshot that lasts.
    fn enforce(&self, statement: Statement, params: &[Value], sees_all: bool) -> Result<Output> {
        let me = {
            let mut live = self.store.live()?;
            live.command += 1;
            Writer {
                command: live.command,
                ..self.me()?
            }
        };
        let plan = self
            .store
            .read(|db| db.plan(statement, params))
            .map_err(|_| ErrorCode::NOT_BOUND)?;
        let snapshot = Snapshot {
            reader: Some(me),
            ..self.snapshot
        };
        let mut exec = Exec {
            keeps_its_snapshot: self.keeps_its_snapshot,
            ..Exec::new(self.store, plan, params, (snapshot, self.now), self.meter)
        };
        self.store.lock_tables(plan, me, true)?;
        exec.take_snapshot()?;
        if sees_all && self.keeps_its_snapshot {
            exec.crosscheck = Some(exec.snapshot);
            exec.snapshot.commits = self
                .store
                .once(|live| Ok(Step::Number(live.db.commits)))?
                .number();
        }
        exec.run()
    }
}
