//! `Display` for each kind of result, as the command line prints it.

mod compare;
mod each;
#[cfg(feature = "fix")]
mod fix;
#[cfg(feature = "import")]
mod import;
mod lesson;
mod replay;
mod report;
#[cfg(feature = "cli")]
mod summary;
mod tune;

pub(super) use compare::COST_HEADINGS;
#[cfg(feature = "html")]
pub(crate) use report::Presented;
#[cfg(feature = "cli")]
pub(crate) use report::Teller;
#[cfg(feature = "cli")]
pub(crate) use summary::{Checked, Summary};
