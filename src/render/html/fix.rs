//! The page of `fix`.

use serde::Serialize;

use super::flow::{self, Routine};
use super::render;
use crate::advice::fix::{Attempt, Fixes};
use crate::base::Error;
use crate::design::Design;

#[derive(Serialize)]
struct Versions<'a> {
    heading: String,
    remarks: Vec<String>,
    before: Vec<Routine>,
    after: Vec<Routine>,
    diff: &'a str,
}

impl Fixes {
    /// One self-contained page: the flow of `design` before and after each fix.
    pub fn html(&self, design: &Design) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Page<'a> {
            target: &'a str,
            opening: String,
            failure: Option<String>,
            tried: &'a [Attempt],
            fixes: Vec<Versions<'a>>,
            closing: Vec<String>,
        }
        if design.file().is_none() {
            return Err(Error::new("only a scenario file has fixes"));
        }
        let fixes = self.proposed().into_iter().map(|proposed| {
            let [before, after] = flow::compared([design, &design.with_text(&proposed.fix.text)?])?;
            Ok(Versions {
                heading: proposed.heading,
                remarks: proposed.remarks,
                before,
                after,
                diff: &proposed.fix.diff,
            })
        });
        let page = Page {
            target: &self.before.target,
            opening: self.opening(),
            failure: self.failure(),
            tried: &self.tried,
            closing: self.closing(),
            fixes: fixes.collect::<Result<_, Error>>()?,
        };
        render("fix.html", page)
    }
}
