//! Why a design cannot be checked as asked. On the command line this is exit code 2.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use locklab_models::PlanError;
use locklab_models::nearest::suggest;

/// Wrong usage or wrong input, found before or instead of a verdict.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    pub(crate) place: Option<Arc<Place>>,
}

#[derive(Debug)]
pub(crate) struct Place {
    pub file: String,
    pub text: String,
    pub bytes: Range<usize>,
}

impl Error {
    /// With these words before its own.
    pub(crate) fn after(mut self, words: impl std::fmt::Display) -> Error {
        self.message = format!("{words}: {}", self.message);
        self
    }

    pub(crate) fn new(message: impl ToString) -> Error {
        let (message, place) = (message.to_string(), None);
        Error { message, place }
    }

    /// A name that is not among `known`, with the nearest one that is.
    pub(crate) fn unknown<'a>(
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Error {
        Error::new(format!(
            "there is no {kind} {name:?}.{}",
            suggest(name, known)
        ))
    }

    /// What is wrong, without where.
    #[cfg(any(feature = "fix", feature = "import"))]
    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    /// Points the error at some bytes of a file.
    pub(crate) fn at(self, file: &str, text: &str, bytes: Range<usize>) -> Error {
        let (file, text) = (file.to_owned(), text.to_owned());
        let place = Some(Arc::new(Place { file, text, bytes }));
        Error { place, ..self }
    }
}

/// As `file:line: message`, where the error has a place.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Place { file, text, bytes }) = self.place.as_deref() {
            let before = text.bytes().take(bytes.start);
            let line = before.filter(|byte| *byte == b'\n').count() + 1;
            write!(f, "{file}:{line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Error {
        Error::new(error)
    }
}
