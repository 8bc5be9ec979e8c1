//! Why a design cannot be checked as asked. On the command line this is exit code 2.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use locklab_models::PlanError;
use locklab_models::nearest::suggest;
use miette::{LabeledSpan, NamedSource, SourceCode};

/// Wrong usage or wrong input, found before or instead of a verdict.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    place: Option<Arc<Place>>,
}

#[derive(Debug)]
struct Place {
    file: NamedSource<String>,
    bytes: Range<usize>,
}

impl Error {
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

    /// Points the error at some bytes of a file.
    pub(crate) fn at(self, file: &str, text: &str, bytes: Range<usize>) -> Error {
        let file = NamedSource::new(file, text.to_owned());
        let place = Some(Arc::new(Place { file, bytes }));
        Error { place, ..self }
    }
}

/// As `file:line: message`, where the error has a place.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Place { file, bytes }) = self.place.as_deref() {
            let before = file.inner().bytes().take(bytes.start);
            write!(
                f,
                "{}:{}: ",
                file.name(),
                before.filter(|byte| *byte == b'\n').count() + 1
            )?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl miette::Diagnostic for Error {
    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&self.place.as_ref()?.file)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let label = LabeledSpan::underline(self.place.as_ref()?.bytes.clone());
        Some(Box::new(std::iter::once(label)))
    }
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Error {
        Error::new(error)
    }
}
