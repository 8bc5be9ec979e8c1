//! Results for people to read: as text, Markdown, Mermaid and HTML, and in the formats of CI.

mod answer;
mod causes;
#[cfg(feature = "cli")]
pub(crate) mod github;
#[cfg(feature = "html")]
pub(crate) mod html;
#[cfg(feature = "cli")]
pub(crate) mod junit;
mod markdown;
mod mermaid;
mod scope;
mod text;

#[cfg(feature = "cli")]
pub(crate) use text::{Checked, Presented, Summary, Teller};
