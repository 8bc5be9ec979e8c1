//! For which results of a read a later step is reached.

use locklab_models::servers::database::{Statement, Value};

use crate::advice::fix::sites::{Routine, plain};

/// Whether the conditions that `read` feeds let a request get to `step`, with these values for the variables.
/// Any other variable is NULL. `None` if no condition depends on the read.
pub(super) fn let_through(
    routine: &Routine,
    (read, step): (usize, usize),
    value: &dyn Fn(&str) -> Option<Value>,
) -> Option<bool> {
    let mut assigned: Vec<(String, Value)> = Vec::new();
    let evaluate = |expression: &str, assigned: &[(String, Value)]| {
        let own = Statement::expression(expression).ok()?;
        let values = own.parameters().iter().map(|name| {
            let latest = assigned
                .iter()
                .rfind(|own| own.0.eq_ignore_ascii_case(name));
            let known = latest.map(|own| own.1.clone());
            known
                .or_else(|| value(&name.to_lowercase()))
                .unwrap_or(Value::Null)
        });
        own.evaluate(&Vec::from_iter(values)).ok()
    };
    for nth in (read..step).filter(|nth| routine.feeds(read, *nth)) {
        let set = routine.sites[nth].step.get("set");
        for (name, expression) in set.and_then(|own| own.as_table()).into_iter().flatten() {
            let result = evaluate(&plain(expression), &assigned);
            assigned.push((name.clone(), result.unwrap_or(Value::Null)));
        }
    }
    let is_true = |condition: &str| evaluate(condition, &assigned).is_some_and(|own| own.is_true());
    let exits = routine.checks(read, step).filter_map(|check| check.exit());
    let (mut passes, mut list) = (Vec::from_iter(exits.map(|own| !is_true(own))), "then");
    for holder in routine.ancestors(step) {
        let site = &routine.sites[holder];
        let condition = site.text("if").filter(|_| routine.feeds(read, holder));
        passes.extend(condition.map(|own| is_true(own) != (list == "else")));
        list = &site.list;
    }
    passes.into_iter().reduce(|all, own| all && own)
}

/// The value of an expression that has no variable.
pub(super) fn constant(expression: &str) -> Option<Value> {
    Statement::expression(expression).ok()?.evaluate(&[]).ok()
}
