//! The page of `import`.

use serde::Serialize;

use super::flow::{self, Routine};
use super::render;
use crate::advice::import::Imported;
use crate::base::Error;
use crate::design::Design;

impl Imported {
    /// One self-contained page: each kind of request as a picture, and the file.
    pub fn html(&self) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Page<'a> {
            summary: String,
            routines: Vec<Routine>,
            text: &'a str,
        }
        let page = Page {
            summary: self.to_string(),
            routines: flow::routines(&Design::scenario("the imported file", &self.text))?,
            text: &self.text,
        };
        render("import.html", page)
    }
}
