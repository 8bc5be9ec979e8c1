//! Every write goes through here, so that watchers, replicas and checkers hear of each.

use locklab_sim::{Context, RequestId};

use super::clients::Clients;
use super::command::Command;
use super::commands::scripting::{ScriptCache, run_lua};
use super::commands::{Action, Session};
use super::limits::{Work, weight_of};
use super::replication::{Replication, Undo, undo_weight};
use super::reply::{Answer, Refusal, Reply};
use super::server::{Redis, ping};
use super::store::{Collection, Entry, Millis, Part, Store, Value, View, millis};
use super::stream::Stream;
use super::word::Word;
use crate::Approximation;
use crate::custody::{Change, Custody};

/// A script that goes round more keys than this has their old values kept more than once.
const RECENT_WRITES: usize = 8;

/// The server as a script sees it. Time stands still while the script runs.
pub struct Keyspace<'a, 'cx> {
    pub(super) store: &'a mut Store,
    pub(super) clients: &'a mut Clients,
    pub(super) scripts: &'a mut ScriptCache,
    /// Present only if a fault may have to take writes back.
    pub(super) undo: Option<&'a mut Undo>,
    pub(super) replication: &'a Replication,
    pub(super) work: Work,
    pub(super) cx: &'a mut Context<'cx, Redis>,
    pub(super) by: Option<RequestId>,
}

/// A reply, and whether the command wrote anything: one that did not disturbs no WATCH.
pub(super) struct Edit {
    pub reply: Reply,
    pub wrote: bool,
}

impl Edit {
    pub fn wrote(reply: Reply) -> Edit {
        Edit { reply, wrote: true }
    }

    /// Replies with the number of members changed.
    pub fn counted(count: usize) -> Edit {
        let (reply, wrote) = (Reply::count(count), count > 0);
        Edit { reply, wrote }
    }
}

impl Keyspace<'_, '_> {
    /// Runs a command, as Lua's `redis.call` does.
    ///
    /// # Panics
    /// If the command fails [`Command::check`].
    pub fn call(&mut self, command: Command) -> Answer {
        command.insist_on_support();
        self.run(&command.admit_in_script()?)
    }

    /// Runs a script, or a command whose arity is right.
    pub(super) fn run(&mut self, command: &Command) -> Answer {
        if let Some((script, keys, args)) = command.script() {
            return script.run(self, keys, args);
        }
        if let Some((script, keys, args)) = command.lua_script() {
            return run_lua(self, script.source().as_bytes(), (keys, args), false);
        }
        let args = &command.words[1..];
        self.work.begin(args);
        let answer = match command.action() {
            Some(Action::Read(read)) => read(self.view(), args),
            Some(Action::Draw(draw)) => draw(self, args),
            Some(Action::Write(write) | Action::Pop(write) | Action::Scripting(write)) => {
                self.store.fill.check()?;
                self.store.fill.add(weight_of(args));
                let answer = write(self, args);
                self.check_limits().and(answer)
            }
            Some(Action::Session(Session::Ping)) => ping(args, false),
            Some(Action::Session(_)) | None => unreachable!("{command} is not for the keyspace"),
        };
        if self.work.has_listed.take() {
            self.cx.note(Approximation::Listing);
        }
        answer
    }

    /// The command that passes a limit is the one that is refused.
    #[inline]
    fn check_limits(&mut self) -> Result<(), Refusal> {
        if self.store.fill.needs_weighing() {
            let scripts = weight_of(self.scripts.values());
            let old_values =
                self.replication.weight() + self.undo.as_deref().map_or(0, undo_weight);
            self.store
                .fill
                .set(self.store.weight() + old_values + scripts);
        }
        self.store.fill.check().and_then(|()| self.work.spend(0))
    }

    /// Notes that so many bytes were copied or stored.
    fn grow(&mut self, bytes: usize) {
        self.store.fill.add(bytes);
        let _checked_after_the_command = self.work.spend(bytes);
    }

    pub(super) fn now(&self) -> Millis {
        millis(self.cx.now().wall)
    }

    /// For a time that a reply will show, or that an argument is compared with.
    pub(super) fn read_clock(&self) -> Millis {
        locklab_sim::watch::read_clock();
        self.now()
    }

    pub(super) fn view(&self) -> View<'_> {
        View::new(self.store, self.cx.now().wall, self.cx.parts(), &self.work)
    }

    /// Creates or overwrites a key.
    pub(super) fn put(&mut self, key: &Word, value: Value, expires: Option<Millis>) {
        let taker = self.by;
        let entry = Entry {
            value,
            expires,
            taker,
        };
        if !entry.is_alive(self.now()) {
            self.remove(key, Change::Released(taker));
            return self.clients.touch(key);
        }
        self.grow(entry.weight());
        let old = self.store.replace(key, Some(entry));
        self.written(key, old);
        self.note(key, Change::Taken(taker));
    }

    /// Changes a string in place, keeping its TTL and its taker.
    pub(super) fn amend(&mut self, key: &Word, text: Word) {
        self.grow(text.weight());
        let old = self.snapshot(key);
        match self.store.value_mut(key) {
            Some(value) => *value = Value::Text(text),
            None => return self.put(key, Value::Text(text), None),
        }
        self.written(key, old);
    }

    /// Lends out a key's members, creating or removing the key as they come or go.
    pub(super) fn edit<C: Collection>(
        &mut self,
        key: &Word,
        change: impl FnOnce(&mut C) -> Result<Edit, Refusal>,
    ) -> Answer {
        let old = self.snapshot(key);
        let Some(value) = self.store.value_mut(key) else {
            let mut members = C::default();
            let edit = change(&mut members)?;
            if !members.is_empty() {
                self.put(key, members.into_value(), None);
            }
            return Ok(edit.reply);
        };
        self.work.visit(value)?;
        let members = C::of_mut(value).ok_or(Refusal::WRONG_TYPE)?;
        let edit = change(members)?;
        if members.is_empty() {
            self.store.replace(key, None);
            self.note(key, Change::Released(self.by));
        }
        if edit.wrote {
            self.written(key, old);
        }
        Ok(edit.reply)
    }

    /// Lends out a stream that exists, for a change to its entries.
    pub(super) fn edit_stream(
        &mut self,
        key: &Word,
        change: impl FnOnce(&mut Stream) -> Result<Edit, Refusal>,
    ) -> Answer {
        let mut wrote = false;
        let reply = self.edit_groups(key, |stream| {
            let edit = change(stream)?;
            wrote = edit.wrote;
            Ok(edit)
        })?;
        if wrote {
            self.clients.touch(key);
        }
        Ok(reply)
    }

    /// As [`Keyspace::edit_stream`], for a change to its groups, which disturbs no WATCH.
    pub(super) fn edit_groups(
        &mut self,
        key: &Word,
        change: impl FnOnce(&mut Stream) -> Result<Edit, Refusal>,
    ) -> Answer {
        let old = self.snapshot(key);
        let Some(Value::Stream(stream)) = self.store.value_mut(key) else {
            unreachable!("the caller has seen the stream");
        };
        let edit = change(stream)?;
        if edit.wrote {
            self.log(key, old);
        }
        Ok(edit.reply)
    }

    pub(super) fn set_expiry(&mut self, key: &Word, expires: Option<Millis>) {
        let old = self.snapshot(key);
        self.store.set_expiry(key, expires);
        self.written(key, old);
    }

    pub(super) fn delete(&mut self, key: &Word) -> bool {
        self.remove(key, Change::Released(self.by))
    }

    pub(super) fn remove(&mut self, key: &Word, why: Change) -> bool {
        self.cx.parts().read(Part::Key(key));
        let old = self.store.replace(key, None);
        let existed = old.is_some();
        if existed {
            self.written(key, old);
            self.note(key, why);
        }
        existed
    }

    pub(super) fn publish(&mut self, channel: &Word, payload: &Word) -> usize {
        self.cx.parts().read(Part::Subscribers(channel));
        let mut reached = 0;
        for conn in self.clients.subscribers(channel) {
            let (channel, payload) = (channel.text(), payload.clone());
            self.cx.push(conn, Reply::Message { channel, payload });
            reached += 1;
        }
        reached
    }

    /// Comes before each change in place.
    fn snapshot(&mut self, key: &Word) -> Option<Entry> {
        self.cx.parts().write(Part::Key(key));
        if !self.needs_undo(key) {
            return None;
        }
        let old = self.store.get(key).cloned()?;
        self.grow(old.weight());
        Some(old)
    }

    /// A script or a transaction is taken back whole, so only its first write to a key needs one.
    fn needs_undo(&self, key: &Word) -> bool {
        self.undo.as_ref().is_some_and(|undo| {
            let mut recent = undo.iter().rev().take(RECENT_WRITES);
            recent.all(|(written, _)| written != key)
        })
    }

    fn written(&mut self, key: &Word, old: Option<Entry>) {
        self.clients.touch(key);
        self.log(key, old);
    }

    fn log(&mut self, key: &Word, old: Option<Entry>) {
        self.cx.parts().write(Part::Key(key));
        self.cx.parts().read(Part::Listing);
        self.store.mark_changed();
        if self.needs_undo(key)
            && let Some(undo) = &mut self.undo
        {
            undo.push((key.clone(), old));
        }
    }

    fn note(&mut self, key: &Word, change: Change) {
        let name = key.text();
        self.cx.note(Custody { name, change });
    }
}
