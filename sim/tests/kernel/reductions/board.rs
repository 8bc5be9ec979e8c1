//! A server that gives the search all the help that it can: it names its parts, and is punctual.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use locklab_sim::*;

use crate::toy::Number;

pub const BOARD: Addr<Board> = Addr::new(NodeId(1));

#[derive(Clone, Copy, Debug, Hash)]
pub enum Ask {
    Read(usize),
    /// Replies with the old value. The new one lasts 15 ms.
    Swap(usize, u64),
    Listen,
    Announce(u64),
}

impl Message for Ask {}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Default, Hash)]
pub struct Board {
    slots: [Option<(u64, Wall)>; 2],
    listeners: BTreeSet<ConnId>,
}

impl Server for Board {
    type Request = Ask;
    type Reply = Number;

    const PUNCTUAL: bool = true;
    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, ask: Ask, cx: &mut Context<'_, Self>) {
        self.wake(cx);
        cx.parts().are_all();
        let slot = match ask {
            Ask::Read(at) => {
                cx.parts().read(at);
                self.slots[at]
            }
            Ask::Swap(at, value) => {
                cx.parts().write(at);
                self.slots[at].replace((value, cx.now().wall + Duration::from_millis(15)))
            }
            Ask::Listen => {
                cx.parts().write("listeners");
                self.listeners.insert(call.conn);
                None
            }
            Ask::Announce(value) => {
                cx.parts().read("listeners");
                (self.listeners.iter()).for_each(|conn| cx.push(*conn, Number(value)));
                None
            }
        };
        cx.reply(call, Number(slot.map_or(0, |(value, _)| value)));
    }

    fn disconnected(&mut self, conn: ConnId, _: &mut Context<'_, Self>) {
        self.listeners.remove(&conn);
    }

    fn deadline(&self) -> Option<Deadline> {
        let ends = self.slots.iter().flatten().map(|(_, end)| *end);
        ends.min().map(Deadline::Wall)
    }

    fn wake(&mut self, cx: &mut Context<'_, Self>) {
        for slot in &mut self.slots {
            slot.take_if(|(_, end)| *end <= cx.now().wall);
        }
    }

    fn faults(&self) -> Faults {
        Faults::of(&[Fault::Restart, Fault::Evict])
    }

    fn strike(&mut self, fault: Fault, _: &mut Context<'_, Self>) -> FaultEffect {
        match fault {
            Fault::Evict => {
                (self.slots[0].take()).map_or(FaultEffect::Missed, |_| FaultEffect::Running)
            }
            _ => {
                *self = Board::default();
                let at_least = Duration::ZERO;
                FaultEffect::Outage { at_least }
            }
        }
    }
}
