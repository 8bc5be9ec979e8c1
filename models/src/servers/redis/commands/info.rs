//! XINFO, and the count of entries read from which it tells a group's lag.

use super::streams::NODE_ENTRIES;
use crate::servers::redis::store::View;
use crate::servers::redis::stream::{EntryId, Group, Stream, after, entry_reply};
use crate::servers::redis::{Answer, Refusal, Reply, Word};

impl Stream {
    fn first(&self) -> EntryId {
        self.entries.keys().next().copied().unwrap_or(EntryId::MIN)
    }

    /// Whether an entry that was deleted may have lain among those from `id` on.
    fn has_gap_from(&self, id: EntryId) -> bool {
        !self.entries.is_empty() && self.last_deleted >= id.max(self.first())
    }

    /// How many entries were ever added up to `id`, if that can be told without counting.
    fn added_up_to(&self, id: EntryId) -> Option<i64> {
        let gone = self.added - self.entries.len() as i64;
        if self.added == 0 || id == self.last || id < self.last && self.entries.is_empty() {
            return Some(self.added);
        }
        let is_known = id < self.last && id <= self.first() && !self.has_gap_from(EntryId::MIN);
        is_known.then(|| gone + i64::from(id == self.first()))
    }

    /// What a group's count comes to once it has been given up to `count` new entries.
    pub(super) fn entries_read_after(&self, group: &Group, count: usize) -> Option<i64> {
        let delivered = after(&self.entries, group.last_delivered).take(count);
        delivered.fold(group.entries_read, |read, (id, _)| match read {
            Some(read) if !self.has_gap_from(*id) => Some(read.saturating_add(1)),
            _ => self.added_up_to(*id),
        })
    }

    fn lag(&self, group: &Group) -> Option<i64> {
        let is_counted = self.added > 0 && !self.has_gap_from(group.last_delivered);
        let read = group.entries_read.filter(|_| is_counted);
        Some(self.added - read.or_else(|| self.added_up_to(group.last_delivered))?)
    }
}

fn fields<const N: usize>(fields: [(&str, Reply); N]) -> Reply {
    let pairs = fields.map(|(name, value)| [Reply::Text(name.into()), value]);
    Reply::List(pairs.concat())
}

pub(super) fn xinfo(view: View, args: &[Word]) -> Answer {
    let stream = view.stream(&args[1])?.ok_or(Refusal::NO_SUCH_KEY)?;
    Ok(if args[0].is("GROUPS") {
        groups(stream)
    } else {
        summary(stream)
    })
}

fn groups(stream: &Stream) -> Reply {
    let mut groups = Vec::from_iter(&stream.groups);
    groups.sort_by(|(one, _), (other, _)| one.cmp_bytes(other));
    let if_known = |count: Option<i64>| count.map_or(Reply::Nil, Reply::Int);
    let lines = groups.into_iter().map(|(name, group)| {
        fields([
            ("name", name.into()),
            ("consumers", Reply::count(group.consumers.len())),
            ("pending", Reply::count(group.pending.len())),
            ("last-delivered-id", group.last_delivered.reply()),
            ("entries-read", if_known(group.entries_read)),
            ("lag", if_known(stream.lag(group))),
        ])
    });
    Reply::List(lines.collect())
}

fn summary(stream: &Stream) -> Reply {
    let entry = |entry: Option<(&EntryId, _)>| {
        entry.map_or(Reply::Nil, |(id, fields)| entry_reply(*id, Some(fields)))
    };
    let nodes = stream.entries.len().div_ceil(NODE_ENTRIES);
    fields([
        ("length", Reply::count(stream.entries.len())),
        ("radix-tree-keys", Reply::count(nodes)),
        ("radix-tree-nodes", Reply::count(nodes + 1)),
        ("last-generated-id", stream.last.reply()),
        ("max-deleted-entry-id", stream.last_deleted.reply()),
        ("entries-added", Reply::Int(stream.added)),
        ("recorded-first-entry-id", stream.first().reply()),
        ("groups", Reply::count(stream.groups.len())),
        ("first-entry", entry(stream.entries.first_key_value())),
        ("last-entry", entry(stream.entries.last_key_value())),
    ])
}
