//! What an import found.

use std::fmt;

use crate::advice::import::{Format, Imported, Omission};
use crate::base::text::{columns, counted, listed};

/// The file marks them all.
const OMISSIONS_SHOWN: usize = 5;

impl fmt::Display for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let formats = self.formats.iter().map(|format| match format {
            Format::General => "MySQL's general log",
            Format::Postgresql => "PostgreSQL's log",
            Format::Monitor => "Redis's MONITOR",
            Format::P6spy => "p6spy's log",
            Format::Hibernate => "Hibernate's log",
        });
        writeln!(
            f,
            "Read {} from {}.",
            counted(self.statements, "statement"),
            listed(formats)
        )?;
        if let [kind] = &self.kinds[..] {
            writeln!(
                f,
                "Found {} ({}).",
                kind.name,
                counted(kind.requests, "request")
            )?;
        } else {
            writeln!(f, "Found {} of request:", counted(self.kinds.len(), "kind"))?;
            let rows = self.kinds.iter().map(|kind| {
                let seen = format!(
                    "{}, as at line {}",
                    counted(kind.requests, "request"),
                    kind.line
                );
                [kind.name.clone(), seen]
            });
            columns(rows)
                .iter()
                .try_for_each(|row| writeln!(f, "  {row}"))?;
        }
        for Omission {
            log,
            line,
            what,
            cause,
            ..
        } in self.left_out.iter().take(OMISSIONS_SHOWN)
        {
            writeln!(f, "Left out, from {log}:{line}: {what} ({cause})")?;
        }
        if self.left_out.len() > OMISSIONS_SHOWN {
            writeln!(
                f,
                "Left out {} more, which the file marks.",
                self.left_out.len() - OMISSIONS_SHOWN
            )?;
        }
        if self.guesses > 0 {
            writeln!(
                f,
                "Compare the {} marked \"Guess\" with your code.",
                counted(self.guesses, "comment")
            )?;
        }
        Ok(())
    }
}
