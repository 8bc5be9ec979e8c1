//! Reports and pages. `tests/browser` opens the pages in a real browser.

mod answer;
mod flows;
mod hostile;
mod manual;
mod pages;
mod readme;
mod site;
pub mod truth;
