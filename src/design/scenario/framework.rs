//! What an application is written with. It changes the words of advice, and no verdict.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::base::Error;

/// What the key `stack` of a scenario file, or `--stack`, names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Framework {
    /// Spring with JPA.
    Spring,
    /// Django's ORM.
    Django,
    /// Active Record.
    Rails,
    /// SQLAlchemy.
    Sqlalchemy,
    /// Prisma Client.
    Prisma,
    /// `database/sql`, or what is built on it.
    Go,
}

impl Framework {
    /// Each of them.
    pub const ALL: [Framework; 6] = {
        use Framework::*;
        [Spring, Django, Rails, Sqlalchemy, Prisma, Go]
    };

    /// As a file writes it.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Framework::Spring => ("spring", "Spring"),
            Framework::Django => ("django", "Django"),
            Framework::Rails => ("rails", "Rails"),
            Framework::Sqlalchemy => ("sqlalchemy", "SQLAlchemy"),
            Framework::Prisma => ("prisma", "Prisma"),
            Framework::Go => ("go", "Go"),
        }
    }
}

/// As its makers write it.
impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

impl FromStr for Framework {
    type Err = Error;

    fn from_str(name: &str) -> Result<Framework, Error> {
        let names = Framework::ALL.map(Framework::name);
        let mut all = Framework::ALL.into_iter();
        all.find(|own| own.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| {
                let unknown = Error::unknown("stack", name, names);
                Error::new(format!("{unknown} There are: {}", names.join(", ")))
            })
    }
}
