//! The files that a scenario names. Their texts go into pages and saved stories, and a scenario may be a
//! colleague's, so it must not be able to name just any file of its reader's.

use std::collections::BTreeMap;
use std::path::Path;

use locklab_models::servers::mysql::Statement;

use super::flaw::Flaw;
use super::syntax::{File, Text};
use crate::base::files;

/// Where the files that a scenario names are.
#[derive(Clone, Copy)]
pub(crate) enum Beside<'a> {
    Folder(&'a Path),
    /// By name. Nothing is read from a disk.
    Texts(&'a BTreeMap<String, String>),
}

#[derive(Clone, Copy)]
enum Kind {
    Sql,
    Lua,
}

/// Each text, by the name that the scenario gives it.
pub(super) fn includes(file: &File, beside: Beside<'_>) -> Result<BTreeMap<String, String>, Flaw> {
    let steps = file.all_steps().into_iter();
    let scripts = steps.filter_map(|step| Some((step.lua_file.as_ref()?, Kind::Lua)));
    let setup = file.setup_file.iter().map(|name| (name, Kind::Sql));
    let texts = (setup.chain(scripts))
        .map(|(name, kind)| Ok((name.to_string(), text_of(name, kind, beside)?)));
    texts.collect()
}

#[cfg(feature = "race")]
pub(crate) fn setup_text(name: &Text, beside: Beside<'_>) -> Result<String, Flaw> {
    text_of(name, Kind::Sql, beside)
}

fn text_of(name: &Text, kind: Kind, beside: Beside<'_>) -> Result<String, Flaw> {
    let text = match beside {
        Beside::Folder(folder) => read(folder, name, kind),
        Beside::Texts(texts) => texts.get(&**name).cloned().ok_or_else(|| {
            "only a scenario that is opened by its path can name another file".to_owned()
        }),
    };
    text.map_err(|complaint| name.flaw(complaint))
}

fn read(folder: &Path, name: &str, kind: Kind) -> Result<String, String> {
    let (here, named) = (Path::new("."), folder.join(name));
    let failed = |cause| files::failed("read", &named, cause).to_string();
    // Links and `..` are followed first.
    let path = named.canonicalize().map_err(failed)?;
    let mut roots = [&here.join(folder), here]
        .into_iter()
        .flat_map(Path::canonicalize)
        .collect::<Vec<_>>()
        .into_iter();
    if !roots.any(|root| path.starts_with(root)) {
        return Err(
            "a named file must lie under the scenario's folder or the working directory".to_owned(),
        );
    }
    if !path.is_file() {
        return Err("this is not a regular file".to_owned());
    }
    let text = files::read_text(&path).map_err(|error| error.to_string())?;
    match kind {
        // A line of settings, as `KEY=value`, is valid Lua. So only its name can tell.
        Kind::Lua
            if path
                .extension()
                .is_none_or(|end| !end.eq_ignore_ascii_case("lua")) =>
        {
            Err("a script's file must have a name that ends in .lua".to_owned())
        }
        // Each statement is parsed later.
        Kind::Sql if Statement::split(&text).is_empty() && !text.trim().is_empty() => {
            Err("this file has no SQL statement".to_owned())
        }
        Kind::Lua | Kind::Sql => Ok(text),
    }
}
