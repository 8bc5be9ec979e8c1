//! Whether the requests of one kind are interchangeable, so that exhaustive search need try only one
//! numbering of them.
//!
//! A request's number reaches index order and gap locks, or meets a constant, wherever it is used. So
//! it may only be stored, in a column that has no key and that nothing reads.

use locklab_models::flow::sql_text::{inserted_columns, tokens_of};

use super::syntax::{File, Step, Text};

/// Words after which a session differs from another, so that it matters which one a pool lends.
const SESSION_STATE: [&str; 5] = ["get_lock", "last_insert_id", "connection_id", "@", "uuid"];

fn texts_of(step: &Step) -> impl Iterator<Item = String> {
    let texts = [
        &step.condition,
        &step.refuse_if,
        &step.until,
        &step.key,
        &step.unlock,
    ];
    let lists = [
        step.redis.as_deref(),
        step.script_keys.as_ref(),
        step.script_args.as_ref(),
    ];
    let tables = [&step.set, &step.with]
        .into_iter()
        .flatten()
        .flat_map(|table| table.values());
    let scalars = lists
        .into_iter()
        .flatten()
        .flatten()
        .chain(tables)
        .chain(&step.subject);
    let texts = texts.into_iter().flatten().map(|text| text.to_string());
    texts.chain(scalars.map(|scalar| scalar.to_string()))
}

/// `judges` are the texts of its invariants.
pub(super) fn are_interchangeable(file: &File, setup: &[Text], judges: &[&Text]) -> bool {
    let steps = file.all_steps();
    let has_the_number = |text: String| {
        text.split(|letter| !super::syntax::is_letter(letter))
            .any(|word| word.eq_ignore_ascii_case("n"))
    };
    if steps
        .iter()
        .flat_map(|step| texts_of(step))
        .any(has_the_number)
    {
        return false;
    }
    let (mut stored_in, mut read) = (Vec::new(), Vec::new());
    for sql in steps.iter().filter_map(|step| step.sql.as_ref()) {
        let tokens = tokens_of(sql);
        let has_state = |token: &String| SESSION_STATE.iter().any(|word| token.starts_with(word));
        if tokens.first().is_some_and(|first| first == "set") || tokens.iter().any(has_state) {
            return false;
        }
        let Some(values) = inserted_columns(&tokens) else {
            read.push(tokens);
            continue;
        };
        for (column, value) in values {
            match value {
                [colon, name] if colon == ":" && name == "n" => stored_in.push(column.clone()),
                _ => read.push(value.to_vec()),
            }
        }
    }
    read.extend(judges.iter().map(|text| tokens_of(text)));
    let is_wildcard = |pair: &[String]| {
        pair[1] == "*" && ["select", "distinct", ",", "."].contains(&pair[0].as_str())
    };
    if read
        .iter()
        .flat_map(|tokens| tokens.windows(2))
        .any(|pair| pair == [":", "n"] || is_wildcard(pair) && !stored_in.is_empty())
    {
        return false;
    }
    stored_in.iter().all(|column| {
        !read.iter().flatten().any(|token| token == column) && is_only_defined(column, setup)
    })
}

/// Whether the set-up names it once, with no key, check or reference in its definition.
fn is_only_defined(column: &str, setup: &[Text]) -> bool {
    let naming = setup
        .iter()
        .filter(|sql| sql.to_lowercase().contains(column));
    let tokens: Vec<String> = naming.flat_map(|sql| tokens_of(sql)).collect();
    let [_, after] = tokens.split(|token| token == column).collect::<Vec<_>>()[..] else {
        return false;
    };
    let mut depth = 0;
    let mut definition = after.iter().take_while(|token| {
        depth += i32::from(*token == "(") - i32::from(*token == ")");
        depth > 0 || depth == 0 && *token != ","
    });
    !definition
        .any(|token| ["key", "unique", "references", "check", "serial"].contains(&token.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_may_only_be_stored_where_nothing_looks() {
        let judged = |column: &str, step: &str| {
            let text = format!(
                "setup = ['CREATE TABLE t (id INT PRIMARY KEY, {column})']\n[[request]]\nname = 'r'\ncount = 2
                 steps = [{{ sql = 'INSERT INTO t (id, who) VALUES (1, :n)' }}, {{ {step} }}]"
            );
            let file = File::parse(&text).unwrap();
            are_interchangeable(&file, &file.setup, &[])
        };
        let count = "sql = 'SELECT COUNT(*) FROM t'";
        assert!(judged("who INT NOT NULL", count));
        for column in [
            "who DECIMAL(9, 2) UNIQUE",
            "who INT, KEY (who)",
            "who INT CHECK (1)",
        ] {
            assert!(!judged(column, count), "{column}");
        }
        for step in [
            "sql = 'SELECT * FROM t'",
            "sql = 'SELECT MAX(`WHO`) FROM t'",
            "sql = 'DELETE FROM t WHERE id = :N'",
            "sql = 'INSERT INTO t (id) VALUES (:n)'",
            "sql = 'INSERT INTO t (who) VALUES (:n + 1)'",
            "sql = 'INSERT INTO t VALUES (2, :n)'",
            "sql = 'SELECT GET_LOCK(\"a\", 1)'",
            "redis = ['SET', 'k', '{n + 1}']",
            "refuse_if = ':n = 1'",
        ] {
            assert!(!judged("who INT", step), "{step}");
        }
    }
}
