//! The optional hints that models give to the searches. A wrong hint can cause a false pass.

/// What is known of an application's code. Exhaustive search is smaller for each that is true.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// A database session keeps nothing from one transaction to the next.
    pub has_plain_sessions: bool,
    /// A process has no background work.
    pub boots_idle: bool,
    /// So many requests share nothing by being in one process, unless a fault strikes all of it.
    pub apart_up_to: u32,
    /// A request that waits for a lock has done nothing before, and does nothing if it gives up. See
    /// [`Setup::skips_waits`](crate::Setup::skips_waits).
    pub waits_only_at_first: bool,
}

/// Which hints are taken. A search with one switched off must reach the same outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hints {
    /// [`Host::forget_since`](crate::Host::forget_since).
    pub forget_since: bool,
    /// [`Host::ask_shared`](crate::Host::ask_shared).
    pub ask_shared: bool,
    /// [`Conn::tidy`](crate::Conn::tidy).
    pub tidy: bool,
    /// [`Conn::spare`](crate::Conn::spare).
    pub spare: bool,
    /// [`Parts::are_all`](crate::Parts::are_all).
    pub server_parts: bool,
    /// [`Observer::names_parts`](crate::Observer::names_parts).
    pub observer_parts: bool,
    /// [`Server::PUNCTUAL`](crate::Server::PUNCTUAL).
    pub punctual: bool,
    /// [`Server::IMPARTIAL`](crate::Server::IMPARTIAL).
    pub impartial: bool,
    /// [`Setup::are_interchangeable`](crate::Setup::are_interchangeable).
    pub interchangeable: bool,
    /// [`Traits::waits_only_at_first`].
    pub late_arrival: bool,
    /// [`Host::sleep_to_retry`](crate::Host::sleep_to_retry), which only sampling takes.
    pub futile_tries: bool,
}

impl Hints {
    /// The default.
    pub const ALL: Hints = Hints::all(true);
    /// Every hint is ignored.
    pub const NONE: Hints = Hints::all(false);

    const fn all(are_taken: bool) -> Hints {
        Hints {
            forget_since: are_taken,
            ask_shared: are_taken,
            tidy: are_taken,
            spare: are_taken,
            server_parts: are_taken,
            observer_parts: are_taken,
            punctual: are_taken,
            impartial: are_taken,
            interchangeable: are_taken,
            late_arrival: are_taken,
            futile_tries: are_taken,
        }
    }

    /// For each hint to exhaustive search, all but that one.
    pub fn each_off() -> [Hints; 9] {
        let switches: [fn(&mut Hints) -> &mut bool; 9] = [
            |hints| &mut hints.forget_since,
            |hints| &mut hints.ask_shared,
            |hints| &mut hints.tidy,
            |hints| &mut hints.spare,
            |hints| &mut hints.server_parts,
            |hints| &mut hints.observer_parts,
            |hints| &mut hints.punctual,
            |hints| &mut hints.impartial,
            |hints| &mut hints.interchangeable,
        ];
        switches.map(|switch| {
            let mut hints = Hints::ALL;
            *switch(&mut hints) = false;
            hints
        })
    }
}
