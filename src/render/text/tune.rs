//! A sweep for a person.

use std::fmt;

use locklab_sim::Spoken;

use crate::advice::tune::{MARGIN, Obstacle, Pair, Tuned};
use crate::base::text::{assignments, columns, counted, printable};
use crate::render::causes::under;

const HEADINGS: [[&str; 10]; 2] = [
    [
        "",
        "",
        "no fault",
        "",
        "stalled",
        "",
        "",
        "crashed",
        "",
        "at worst, one",
    ],
    [
        "lease",
        "wait",
        "overlaps",
        "time-outs",
        "lease ran out",
        "overlaps",
        "time-outs",
        "blocks for",
        "time-outs",
        "stall breaks",
    ],
];

impl Pair {
    fn cells(&self) -> Vec<String> {
        let (calm, stalled, crashed) = (&self.calm, &self.stalled, &self.crashed);
        let breaks = match (self.breaks.is_empty(), self.complete) {
            (false, _) => self.breaks.join(", "),
            (true, true) => "-".to_owned(),
            (true, false) => "undecided".to_owned(),
        };
        vec![
            Spoken(self.lease).to_string(),
            format!(
                "{}{}",
                Spoken(self.wait),
                if self.current { " (now)" } else { "" }
            ),
            calm.overlaps.to_string(),
            calm.lock_timeouts.to_string(),
            format!("{} in {} stalls", stalled.lapses, stalled.strikes),
            stalled.overlaps.to_string(),
            stalled.lock_timeouts.to_string(),
            Spoken(crashed.longest_block).to_string(),
            crashed.lock_timeouts.to_string(),
            breaks,
        ]
    }
}

impl Tuned {
    /// What to use, or why nothing will do.
    pub(crate) fn write_conclusion(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.broken_anyway.is_empty() {
            let names = printable(&self.broken_anyway.join(", "));
            writeln!(
                f,
                "Broken whatever the lease: {names}. `locklab check` tells how."
            )?;
        }
        for broken in &self.broken_by_faults {
            let sets = Vec::from_iter(broken.faults.iter().map(|fault| vec![*fault]));
            let (name, how, command) = (&broken.property, under(&sets), &broken.command);
            let sentence =
                format!("Broken whatever the lease: {name}, {how}. `{command}` tells how.");
            writeln!(f, "{}", printable(&sentence))?;
        }
        if let Some(pair) = &self.recommended {
            self.write_recommendation(f, pair)?;
        }
        if let Some(obstacle) = self.obstacle {
            self.write_obstacle(f, obstacle)?;
        }
        if matches!(
            self.obstacle,
            Some(Obstacle::BrokenAnyway | Obstacle::NotComplete)
        ) {
            return Ok(());
        }
        write!(
            f,
            "What does not rest on a lease: a fencing token, or a row lock (SELECT ... FOR UPDATE)."
        )?;
        match self.alternatives.is_empty() {
            true => writeln!(f),
            false => writeln!(
                f,
                "\nUnder stalls that outlast a lease, these held here: {}.",
                self.alternatives.join(", ")
            ),
        }
    }

    fn write_recommendation(&self, f: &mut fmt::Formatter<'_>, pair: &Pair) -> fmt::Result {
        let (lease, wait, stall) = (Spoken(pair.lease), Spoken(pair.wait), Spoken(self.stall));
        writeln!(f, "Recommended: lease {lease}, wait {wait}.")?;
        let gave_up = |count| match count {
            0 => "nobody gave up".to_owned(),
            count => format!("{count} gave up"),
        };
        writeln!(
            f,
            "On fresh seeds no lease ran out in {} stalls, and {}. A crashed holder blocked others for {}, and {}.",
            pair.stalled.strikes,
            gave_up(pair.stalled.lock_timeouts),
            Spoken(pair.crashed.longest_block),
            gave_up(pair.crashed.lock_timeouts),
        )?;
        writeln!(
            f,
            "It assumes this load, holds of up to {}, at most one stall of up to {stall} in a hold,\n\
            and that Redis neither loses the key (failover, restart, eviction) nor has its clock stepped.",
            Spoken(self.baseline.longest_hold.max(pair.calm.longest_hold)),
        )?;
        writeln!(f, "A stall longer than the lease defeats any lease.")
    }

    fn write_obstacle(&self, f: &mut fmt::Formatter<'_>, obstacle: Obstacle) -> fmt::Result {
        match obstacle {
            Obstacle::BrokenAnyway => writeln!(
                f,
                "No lease is enough: the lock does not protect the data even while it is held."
            ),
            Obstacle::NoLeaseIsEnough => writeln!(
                f,
                "No lease is enough, of those tried and within --longest: it must outlast a hold of {} and a stall of {}, {MARGIN} times over.",
                Spoken(self.baseline.longest_hold),
                Spoken(self.stall),
            ),
            Obstacle::NoWaitIsEnough => writeln!(
                f,
                "No wait is enough, of those tried and within --longest: requests give up with no fault at all.\n\
                Hold the lock for less time, or spread the load over more keys."
            ),
            Obstacle::NotComplete => writeln!(
                f,
                "Undecided: the runs were interrupted or cut short, or nobody won a lock in them."
            ),
        }
    }
}

impl fmt::Display for Tuned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with =
            (self.strategy.as_ref()).map_or_else(String::new, |name| format!(" with {name}"));
        let (baseline, stall) = (&self.baseline, Spoken(self.stall));
        writeln!(
            f,
            "{}: {}",
            printable(&format!("{}{with}", self.target)),
            match self.requests {
                0 => "background work only".to_owned(),
                requests => counted(requests, "request"),
            }
        )?;
        writeln!(f, "Settings: {}", assignments(&self.settings))?;
        writeln!(
            f,
            "Simulated with no fault, the longest hold is {} and the longest wait {}.\n",
            Spoken(baseline.longest_hold),
            Spoken(baseline.longest_wait)
        )?;
        let headings = HEADINGS.map(|line| line.map(str::to_owned).to_vec());
        for line in columns(
            headings
                .into_iter()
                .chain(self.pairs.iter().map(Pair::cells)),
        ) {
            writeln!(f, "{line}")?;
        }
        let runs = match baseline.runs {
            1 => "one run".to_owned(),
            runs => format!("{runs} runs"),
        };
        writeln!(
            f,
            "\nCounts are of {runs} of the load. Stalls of {stall} and crashes are aimed at the holder of the busiest lock,\n\
            so they show what can happen, not how often.\n"
        )?;
        let current = self.pairs.iter().find(|pair| pair.current);
        if let Some((story, pair)) = self.story.as_ref().zip(current) {
            let (lease, wait) = (Spoken(pair.lease), Spoken(pair.wait));
            writeln!(
                f,
                "How lease {lease} and wait {wait} can fail: {}\n{story}",
                story.size()
            )?;
            if let Some(command) = &self.command {
                writeln!(f, "Again: {command}\n")?;
            }
        }
        self.write_conclusion(f)
    }
}
