//! What the loser of a race does: the same as a request that had come too late.

use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Routine, Site};

const TOO_LATE: &str = "another request was first";
/// The reason of a refusal that the flow has no check for, and that its callers have never been given.
pub(super) const CONFLICT: &str = "it conflicts with another request";

/// A step that ends the request as `check` does, if `condition` is true.
pub(super) fn like(
    routine: &Routine,
    write: usize,
    check: Option<&Site>,
    condition: &str,
) -> String {
    let (sites, quoted_condition) = (&routine.sites, quoted(condition));
    let only_if = match condition {
        "TRUE" => String::new(),
        _ => format!(", if = {quoted_condition}"),
    };
    // A `return` would commit them.
    let follows_writes = sites[..write]
        .iter()
        .any(|site| site.writes() && !site.is_aside);
    let returns = check.map_or(!routine.is_request, |check| check.has("return"));
    if returns && !follows_writes {
        return format!("{{ return = true{only_if} }}");
    }
    if let Some(name) = check.and_then(|check| check.text("throw")) {
        return format!("{{ throw = {}{only_if} }}", quoted(name));
    }
    let refusal = check.filter(|check| check.has("refuse_if"));
    let reason = refusal.map_or(CONFLICT, |own| own.text("because").unwrap_or(TOO_LATE));
    // Nobody is told of a consumer's refusal.
    let reason = quoted(if routine.is_request { reason } else { TOO_LATE });
    format!("{{ refuse_if = {quoted_condition}, because = {reason} }}")
}

/// The `check` if it can end what stands at `site`, and whether the loser must rather skip some steps: the
/// other turns of a loop go on, and so does what follows a branch.
fn way_out<'s>(
    routine: &Routine,
    site: usize,
    check: Option<&'s Site>,
) -> (Option<&'s Site>, bool) {
    let (sites, own) = (&routine.sites, &routine.sites[site]);
    let turn = (routine.ancestors(site).skip(1)).find(|holder| sites[*holder].kind == "for_each");
    let check = check.filter(|check| {
        turn.is_none_or(|turn| routine.inside(turn).any(|(_, own)| own.id == check.id))
    });
    let is_optional = turn.is_some() || own.has("if") || ["then", "else"].contains(&&*own.list);
    (check, check.is_none() && is_optional)
}

/// Runs the steps of a list from `first` on only if `won` is true. One of them may be `gone`.
fn only_for(routine: &Routine, first: usize, gone: usize, won: &str, edits: &mut Edits) {
    let sites = &routine.sites;
    let closes = |nth: &usize| ["commit", "unlock"].contains(&sites[*nth].kind.as_str());
    let rest = routine
        .list_of(gone)
        .into_iter()
        .filter(|nth| *nth >= first && *nth != gone);
    let rest: Vec<_> = rest.take_while(|nth| !closes(nth)).collect();
    match rest[..] {
        [] => {}
        [only] if !sites[only].has("if") => {
            edits.add(&sites[only].place, Edit::Set("if", quoted(won)))
        }
        [first, .., last] | [first @ last] => {
            let wrap = Edit::Wrap {
                last: sites[last].place.nth,
                step: format!("{{ if = {}, then = [] }}", quoted(won)),
                key: "then",
            };
            edits.add(&sites[first].place, wrap);
        }
    }
}

/// Lets only the request for which `won` is true go on after `write`. For the others `lost` is.
pub(super) fn stop_the_loser(
    routine: &Routine,
    write: usize,
    check: Option<&Site>,
    (won, lost): (&str, &str),
    edits: &mut Edits,
) {
    match way_out(routine, write, check) {
        (_, true) => only_for(routine, write, write, won, edits),
        (check, false) => {
            let exit = like(routine, write, check, lost);
            let is_work = |own: &Site| !["commit", "unlock"].contains(&&*own.kind);
            if !exit.starts_with("{ return") || routine.sites[write + 1..].iter().any(is_work) {
                edits.add(&routine.sites[write].place, Edit::After(vec![exit]));
            }
        }
    }
}

/// As [`stop_the_loser`], for a `write` that has moved up to just before the step `first` of its list.
pub(super) fn admit_the_winner(
    routine: &Routine,
    (first, write): (usize, usize),
    check: Option<&Site>,
    (won, lost): (&str, &str),
    edits: &mut Edits,
) {
    match way_out(routine, write, check) {
        (_, true) => only_for(routine, first, write, won, edits),
        (check, false) => {
            let exit = like(routine, first, check, lost);
            edits.add(&routine.sites[first].place, Edit::Before(vec![exit]));
        }
    }
}
