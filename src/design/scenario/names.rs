//! Resolves the names of one routine's variables to slots. As in SQL, letter case does not matter.

use locklab_models::flow::sql_text::replace_placeholders;
use locklab_models::flow::{Bound, ListSlot, Piece, Slot, Template, Variable};
use locklab_models::nearest::suggest;
use locklab_models::servers::mysql::{Statement, Value};

use super::params::Params;
use super::syntax::{check_variable_name, is_letter, is_name};

/// The variables that the steps so far can have set.
pub(super) struct Names<'a> {
    params: &'a Params,
    of_the_process: &'a [String],
    /// Each with its first value.
    locals: Vec<(String, Value)>,
    /// Each with the names of its columns.
    lists: Vec<(String, Vec<String>)>,
    /// The number of the last place that reads the clock.
    pub clock: u32,
}

impl<'a> Names<'a> {
    /// `of_the_process` is in lower case.
    pub fn new(params: &'a Params, of_the_process: &'a [String]) -> Names<'a> {
        let locals = vec![("n".to_owned(), Value::Null)];
        Names {
            params,
            of_the_process,
            locals,
            lists: Vec::new(),
            clock: 0,
        }
    }

    pub fn first_values(&self) -> Vec<Value> {
        self.locals.iter().map(|(_, value)| value.clone()).collect()
    }

    pub fn list_count(&self) -> usize {
        self.lists.len()
    }

    fn find(&self, name: &str) -> Option<Variable> {
        let name = name.to_lowercase();
        let local = self.locals.iter().position(|(known, _)| *known == name);
        let shared = || self.of_the_process.iter().position(|known| *known == name);
        local
            .map(|nth| Variable::Local(Slot(nth)))
            .or_else(|| shared().map(Variable::Process))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some() || self.params.get(name).is_some()
    }

    pub fn set(&mut self, name: &str) -> Variable {
        self.find(name).unwrap_or_else(|| {
            let first = self.params.get(name).cloned().unwrap_or(Value::Null);
            self.locals.push((name.to_lowercase(), first));
            Variable::Local(Slot(self.locals.len() - 1))
        })
    }

    /// As [`Names::set`], for a name that the user has chosen.
    pub fn declare(&mut self, name: &str) -> Result<Variable, String> {
        check_variable_name(name)?;
        Ok(self.set(name))
    }

    /// A variable that a routine begins with.
    pub fn input(&mut self, name: &str) -> Result<Slot, String> {
        match (self.has(name), self.declare(name)?) {
            (false, Variable::Local(slot)) => Ok(slot),
            _ => Err("there is already a variable of this name".to_owned()),
        }
    }

    pub fn set_list(
        &mut self,
        name: &str,
        columns: Vec<String>,
    ) -> Result<(ListSlot, Variable), String> {
        let (count, name) = (self.declare(name)?, name.to_lowercase());
        let Some(nth) = self.lists.iter().position(|(known, _)| *known == name) else {
            self.lists.push((name, columns));
            return Ok((ListSlot(self.lists.len() - 1), count));
        };
        if self.lists[nth]
            .1
            .iter()
            .map(|one| one.to_lowercase())
            .ne(columns.iter().map(|one| one.to_lowercase()))
        {
            return Err(
                "an earlier step keeps other columns under this name; choose another".to_owned(),
            );
        }
        Ok((ListSlot(nth), count))
    }

    pub fn list(&mut self, name: &str) -> Result<(ListSlot, Vec<Variable>), String> {
        let Some(nth) = self
            .lists
            .iter()
            .position(|(known, _)| *known == name.to_lowercase())
        else {
            let hint = suggest(name, self.lists.iter().map(|(known, _)| known.as_str()));
            return Err(format!("no earlier step has `rows = \"{name}\"`.{hint}"));
        };
        let columns = self.lists[nth].1.clone();
        Ok((
            ListSlot(nth),
            columns.iter().map(|column| self.set(column)).collect(),
        ))
    }

    fn known(&self) -> impl Iterator<Item = &str> {
        let locals = self.locals.iter().map(|(name, _)| name.as_str());
        let params = self.params.names().filter(|name| self.find(name).is_none());
        locals
            .chain(self.of_the_process.iter().map(String::as_str))
            .chain(params)
    }

    fn next_clock(&mut self) -> u32 {
        self.clock = self.clock.wrapping_add(1);
        self.clock
    }

    fn get(&mut self, name: &str) -> Result<Variable, String> {
        if self.has(name) {
            return Ok(self.set(name));
        }
        if name.eq_ignore_ascii_case("now") {
            return Ok(Variable::Now(self.next_clock()));
        }
        let known = || self.known().filter(|name| is_name(name));
        let hint = match name {
            "?" => return Err("give each ? a name, as :id".to_owned()),
            "changed" => " A write sets it.".to_owned(),
            _ if known().count() < self.known().count() => {
                " Name a computed column with AS.".to_owned()
            }
            _ => suggest(name, known()),
        };
        let known = known().chain(["now"]).collect::<Vec<_>>().join(", ");
        Err(format!(
            "no earlier step sets the variable `{name}`.{hint} Here there are: {known}"
        ))
    }

    /// In quotes, or after MyBatis's `#`, which starts a comment, `{name}` would pass unnoticed.
    pub fn check_sql(&self, text: &str) -> Result<(), String> {
        let text = text.to_lowercase();
        match self
            .known()
            .find(|name| text.contains('{') && text.contains(&format!("{{{name}}}")))
        {
            Some(name) => Err(format!(
                "in SQL a variable is written :{name}, with no braces and no quotes"
            )),
            None => Ok(()),
        }
    }

    pub fn bind(&mut self, statement: Statement) -> Result<Bound, String> {
        let variables = statement.parameters().iter().map(|name| self.get(name));
        let variables = variables.collect::<Result<_, _>>()?;
        Ok(Bound {
            statement,
            variables,
            clock: self.next_clock(),
        })
    }

    /// As [`Names::bind`], with a `?` for each variable, as JDBC has it. Saved runs of the built-in
    /// workloads name a statement by a hash of that spelling.
    pub fn bind_by_position(&mut self, statement: Statement) -> Result<Bound, String> {
        let mut variables = Vec::new();
        let text = replace_placeholders(statement.text(), |name| {
            variables.push(self.get(name));
            Some("?".to_owned())
        });
        let statement = statement
            .dialect()
            .statement(&text)
            .map_err(|error| error.to_string())?;
        let variables = variables.into_iter().collect::<Result<_, _>>()?;
        Ok(Bound {
            statement,
            variables,
            clock: self.next_clock(),
        })
    }

    /// `{name}` is a variable, and `{now + 5000}` is computed. Any other brace stands for itself, as in
    /// JSON or a cluster's hash tag.
    pub fn template(&mut self, text: &str) -> Result<Template, String> {
        if let Some(name) = text
            .strip_prefix(':')
            .filter(|name| self.has(name) || *name == "now")
        {
            return Err(format!("outside SQL a variable is written {{{name}}}"));
        }
        let (mut pieces, mut written) = (Vec::new(), 0);
        for (open, _) in text.match_indices('{') {
            let rest = &text[open + 1..];
            let inner = &rest[..rest.find(['{', '}']).unwrap_or(0)];
            if rest[inner.len()..].starts_with('}')
                && let Some(piece) = self.in_braces(inner)?
            {
                pieces.extend([Piece::Text(text[written..open].into()), piece]);
                written = open + inner.len() + 2;
            }
        }
        pieces.push(Piece::Text(text[written..].into()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Template(pieces))
    }

    fn in_braces(&mut self, text: &str) -> Result<Option<Piece>, String> {
        if is_name(text.trim()) {
            self.params.keep_as_it_is(text.trim());
            return Ok(Some(Piece::Variable(self.get(text.trim())?)));
        }
        let Some((sql, used)) = as_expression(text) else {
            return Ok(None);
        };
        let is_known = |name: &&str| self.has(name) || name.eq_ignore_ascii_case("now");
        // `{order-lock}` is a hash tag, but `{order - 1}` has a variable that nobody sets.
        let is_meant = !used.is_empty() && (used.iter().all(is_known) || text.trim().contains(' '));
        match Statement::expression(&sql) {
            Ok(statement) if is_meant => {
                used.iter().for_each(|name| self.params.keep_as_it_is(name));
                Ok(Some(Piece::Computed(self.bind(statement)?)))
            }
            Err(error) if used.iter().any(is_known) && text.contains(['+', '*', '(']) => {
                Err(format!("{{{text}}} cannot be computed: {error}"))
            }
            _ => Ok(None),
        }
    }
}

/// Arithmetic over bare names as SQL, and those names. `None` if it has other signs.
fn as_expression(text: &str) -> Option<(String, Vec<&str>)> {
    let (mut sql, mut used, mut rest) = (String::new(), Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|letter| !is_letter(letter)).unwrap_or(rest.len());
        let (word, after) = rest.split_at(length.max(first.len_utf8()));
        let is_operator = ["div", "mod"]
            .iter()
            .any(|operator| word.eq_ignore_ascii_case(operator));
        if is_name(word) && !is_operator && !after.trim_start().starts_with('(') {
            sql.push(':');
            used.push(word);
        }
        match word {
            ":" if !sql.ends_with(is_letter) => {}
            _ if is_letter(first) || " +-*/%(),.".contains(first) => sql += word,
            _ => return None,
        }
        rest = after;
    }
    Some((sql, used))
}

/// The text of a template that has only parameters in it.
pub(super) fn constant(params: &Params, text: &str) -> Result<String, String> {
    // A copy, since a value that stands only in the set-up or an invariant may still be lowered.
    let params = params.clone();
    let mut names = Names::new(&params, &[]);
    let Template(pieces) = names.template(text)?;
    let values = names.first_values();
    let value = |variable: &Variable| match variable {
        Variable::Local(Slot(slot @ 1..)) => Ok(values[*slot].clone()),
        Variable::Now(_) => Ok(Value::Int(locklab_sim::Wall::START.as_millis() as i64)),
        _ => Err("only [params] and `now` can stand here".to_owned()),
    };
    let mut filled = String::new();
    for piece in &pieces {
        let value = match piece {
            Piece::Text(text) => text.clone().into(),
            Piece::Variable(variable) => value(variable)?,
            Piece::Computed(Bound {
                statement,
                variables,
                ..
            }) => {
                let values = variables.iter().map(value).collect::<Result<Vec<_>, _>>()?;
                statement
                    .evaluate(&values)
                    .map_err(|code| code.to_string())?
            }
        };
        filled += &value.to_text().unwrap_or_default();
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::super::syntax::File;
    use super::*;

    #[test]
    fn only_names_and_arithmetic_in_braces_are_filled_in() {
        let file = File::parse("[params]\nID = 7").unwrap();
        let params = Params::read(&file.params, None).unwrap();
        let filled = |text| constant(&params, text);
        assert_eq!(filled("a:{id}:{{Id}}").unwrap(), "a:7:{7}");
        assert_eq!(filled("{id * 2 + 1} {:id+1} {id DIV 2}").unwrap(), "15 8 3");
        let literal = r#"{"id":1} {} {1} {id:1} {order-lock} {a.b} {id"#;
        assert_eq!(filled(literal).unwrap(), literal);
        assert!(filled("방:{방}").unwrap_err().contains("`방`"));
        assert!(filled("{ttl + 1}").unwrap_err().contains("`ttl`"));
    }
}
