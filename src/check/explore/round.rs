//! One pass of an exhaustive search, in pieces. Pieces run their rounds side by side, and the
//! rounds are added up in order, so the result does not depend on the number of cores.

use locklab_properties::Monitor;
use locklab_sim::{Bound, Ending, Explorer, Reductions, Schedule, System};
use rayon::prelude::*;

use crate::check::shrink::FailingRun;
use crate::check::tally::Judged;

/// How many pieces are under way at once, and the most schedules in a round of each.
const PIECES_MAX: usize = 4;
const ROUND_MAX: usize = 1024;

/// A search that can be left, and taken up again.
pub(super) struct Pass<'a> {
    waiting: Box<dyn Iterator<Item = Explorer<'a>> + 'a>,
    pieces: Vec<Explorer<'a>>,
    round_length: usize,
    /// Of the pieces that have ended.
    earlier_states: usize,
}

impl<'a> Pass<'a> {
    pub fn new(system: &'a dyn System, reductions: Reductions, bound: Option<Bound>) -> Pass<'a> {
        let mut waiting =
            Explorer::in_pieces(system, reductions).map(move |piece| piece.with_bound(bound));
        Pass {
            pieces: waiting.by_ref().take(PIECES_MAX).collect(),
            waiting: Box::new(waiting),
            round_length: 1,
            earlier_states: 0,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn states(&self) -> u64 {
        (self.earlier_states + self.pieces.iter().map(Explorer::states).sum::<usize>()) as u64
    }

    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(Explorer::bytes).sum()
    }

    /// One of each piece that is under way.
    pub fn run_rounds(&mut self, fresh: &Monitor<'_>) -> Vec<Round> {
        let length = self.round_length;
        let run = |piece: &mut Explorer<'_>| Round::run(piece, fresh, length);
        let rounds: Vec<Round> = self
            .pieces
            .par_iter_mut()
            .with_max_len(1)
            .map(run)
            .collect();
        let mut are_last = rounds.iter().map(|round| round.is_last);
        let ended = self
            .pieces
            .extract_if(.., |_| are_last.next() == Some(true));
        self.earlier_states += ended.map(|piece| piece.states()).sum::<usize>();
        self.pieces
            .extend(self.waiting.by_ref().take(PIECES_MAX - self.pieces.len()));
        self.round_length = ROUND_MAX.min(self.round_length * 2);
        rounds
    }
}

/// A stretch of one piece.
pub(super) struct Round {
    pub runs: Vec<Judged>,
    /// For each property, the first of these runs that broke it.
    pub failing: Vec<Option<FailingRun>>,
    /// Whether the piece has no schedule left.
    pub is_last: bool,
}

impl Round {
    /// Runs up to `length` schedules.
    fn run(explorer: &mut Explorer<'_>, fresh: &Monitor<'_>, length: usize) -> Round {
        let mut round = Round {
            runs: Vec::new(),
            failing: vec![None; fresh.breaches().count()],
            is_last: false,
        };
        round.is_last = explorer.run_while(fresh, |explorer, run, monitor| {
            let setup = explorer.setup();
            if setup.stop.is_set() {
                return false;
            }
            for (breach, failing) in monitor.breaches().zip(&mut round.failing) {
                if breach.is_some() && failing.is_none() && !setup.skips_waits {
                    *failing = Some(FailingRun {
                        schedule: Schedule::Ordered,
                        tape: explorer.tape(),
                        mix: (setup.faults, setup.max_faults),
                    });
                }
            }
            round.runs.push(Judged::new(run, monitor));
            run.ending != Ending::CutShort && round.runs.len() < length
        });
        round
    }
}
