//! A flow's expressions and templates in Lua, where a nil reply is `false` and every other value is text.

use std::collections::BTreeMap;

use sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};

use crate::advice::fix::dialect::expression;
use crate::advice::sql;

/// What a variable of the script holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    Number,
    /// Or `false`.
    Text,
    List,
}

/// The names that a script knows, and what it is passed.
#[derive(Default)]
pub(super) struct Scope {
    /// By the flow's names, in lower case.
    pub locals: BTreeMap<String, Holds>,
    pub keys: Vec<String>,
    pub args: Vec<String>,
    /// The variables that must not be nil for the expression under way to have a value.
    needed: Vec<String>,
}

pub(super) fn identifier(variable: &str) -> String {
    const TAKEN: &str = "and break do else elseif end false for function if in local nil not or repeat \
        return then true until while redis math ipairs tonumber";
    let is_taken = TAKEN.split(' ').any(|own| own == variable);
    format!("{variable}{}", if is_taken { "_" } else { "" })
}

fn literal(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('\'', "\\039")
        .replace('\n', "\\n");
    format!("'{escaped}'")
}

fn passed(list: &mut Vec<String>, name: &str, template: &str) -> String {
    let known = list.iter().position(|own| own == template);
    let place = known.unwrap_or_else(|| {
        list.push(template.to_owned());
        list.len() - 1
    });
    format!("{name}[{}]", place + 1)
}

/// In a template, a variable is a bare name.
fn variable(expr: &Expr) -> Option<String> {
    let name = sql::variable(expr).map(str::to_owned);
    Some(
        name.or(sql::column(expr).map(|column| column.name))?
            .to_lowercase(),
    )
}

fn arguments(expr: &Expr) -> Option<Vec<&Expr>> {
    let Expr::Function(ast::Function {
        args: FunctionArguments::List(list),
        ..
    }) = sql::bare(expr)
    else {
        return None;
    };
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

impl Scope {
    pub fn is_a_number(&self, expr: &Expr) -> bool {
        match (variable(expr), sql::bare(expr)) {
            (Some(name), _) => self
                .locals
                .get(&name)
                .is_some_and(|own| *own != Holds::Text),
            (_, Expr::Value(value)) => !matches!(value.value, ast::Value::SingleQuotedString(_)),
            _ => arguments(expr).is_none_or(|all| {
                sql::function(expr).is_some_and(|name| !["COALESCE", "IFNULL"].contains(&&*name))
                    || all.iter().any(|own| self.is_a_number(own))
            }),
        }
    }

    /// `None` if Lua has no plain way to say it.
    pub fn value(&mut self, expr: &Expr, as_number: bool) -> Option<String> {
        if let Some(name) = variable(expr) {
            let text = match self.locals.get(&name) {
                Some(Holds::Number) => return Some(identifier(&name)),
                Some(Holds::List) => return Some(format!("#{}", identifier(&name))),
                Some(Holds::Text) => {
                    self.needed.push(identifier(&name));
                    identifier(&name)
                }
                None => passed(&mut self.args, "ARGV", &format!("{{{name}}}")),
            };
            return Some(if as_number {
                format!("tonumber({text})")
            } else {
                text
            });
        }
        use BinaryOperator::*;
        Some(match expr {
            Expr::Nested(inner) => format!("({})", self.value(inner, as_number)?),
            Expr::Value(value) => match &value.value {
                ast::Value::Number(digits, _) => digits.clone(),
                ast::Value::Boolean(truth) => u8::from(*truth).to_string(),
                ast::Value::SingleQuotedString(text) => literal(text),
                _ => return None,
            },
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => format!("-{}", self.value(expr, true)?),
            Expr::BinaryOp {
                left,
                op: op @ (Plus | Minus | Multiply | Divide | Modulo),
                right,
            } => {
                format!(
                    "{} {op} {}",
                    self.value(left, true)?,
                    self.value(right, true)?
                )
            }
            Expr::Floor { expr, .. } => format!("math.floor({})", self.value(expr, true)?),
            _ => {
                let (name, all, needed) =
                    (sql::function(expr)?, arguments(expr)?, self.needed.len());
                let as_number = as_number || self.is_a_number(expr);
                let values = all.iter().map(|own| self.value(own, as_number));
                let values = values.collect::<Option<Vec<_>>>()?;
                match name.as_str() {
                    "COALESCE" | "IFNULL" if variable(all.first()?).is_some() => {
                        self.needed.truncate(needed);
                        format!("({})", values.join(" or "))
                    }
                    "LEAST" => format!("math.min({})", values.join(", ")),
                    "GREATEST" => format!("math.max({})", values.join(", ")),
                    _ => return None,
                }
            }
        })
    }

    /// True where the expression is true, or with `is_negated` where it is false. NULL is neither.
    fn truth(&mut self, expr: &Expr, is_negated: bool) -> Option<String> {
        use BinaryOperator::*;
        self.needed.clear();
        let comparison = match sql::bare(expr) {
            Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr,
            } => return self.truth(expr, !is_negated),
            Expr::BinaryOp {
                left,
                op: op @ (And | Or),
                right,
            } => {
                let sides = [
                    self.truth(left, is_negated)?,
                    self.truth(right, is_negated)?,
                ];
                if (*op == And) == is_negated {
                    return Some(sides.join(" or "));
                }
                let bracketed = |side: String| match side.contains(" or ") {
                    true => format!("({side})"),
                    false => side,
                };
                return Some(sides.map(bracketed).join(" and "));
            }
            test @ (Expr::IsNull(inner) | Expr::IsNotNull(inner)) => {
                let wants_nil = matches!(test, Expr::IsNull(_)) != is_negated;
                let is_local = self.locals.contains_key(&variable(inner)?);
                let value = self.value(inner, false)?;
                return Some(match (is_local, wants_nil) {
                    (true, true) => format!("not {value}"),
                    (true, false) => value,
                    (false, true) => format!("{value} == 'null'"),
                    (false, false) => format!("{value} ~= 'null'"),
                });
            }
            Expr::BinaryOp {
                left,
                op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq),
                right,
            } => {
                let signs = match op {
                    Eq => ["==", "~="],
                    NotEq => ["~=", "=="],
                    Lt => ["<", ">="],
                    LtEq => ["<=", ">"],
                    Gt => [">", "<="],
                    _ => [">=", "<"],
                };
                let as_number =
                    !matches!(op, Eq | NotEq) || self.is_a_number(left) || self.is_a_number(right);
                let (left, right) = (self.value(left, as_number)?, self.value(right, as_number)?);
                format!("{left} {} {right}", signs[usize::from(is_negated)])
            }
            other => format!(
                "{} {} 0",
                self.value(other, true)?,
                if is_negated { "==" } else { "~=" }
            ),
        };
        self.needed.dedup();
        let terms = self.needed.drain(..).chain([comparison]);
        Some(terms.collect::<Vec<_>>().join(" and "))
    }

    pub fn condition(&mut self, text: &str) -> Option<String> {
        self.truth(&expression(text)?, false)
    }

    /// One word of a command.
    pub fn word(&mut self, template: &str, is_a_key: bool) -> Option<String> {
        let braced = template.split(['{', '}']).skip(1).step_by(2);
        let mut names =
            braced.flat_map(|own| own.split(|c: char| !c.is_alphanumeric() && c != '_'));
        if !names.any(|name| self.locals.contains_key(&name.to_lowercase())) {
            return Some(match (is_a_key, template.contains('{')) {
                (true, _) => passed(&mut self.keys, "KEYS", template),
                (false, true) => passed(&mut self.args, "ARGV", template),
                _ if template
                    .parse::<i32>()
                    .is_ok_and(|own| own.to_string() == template) =>
                {
                    template.to_owned()
                }
                _ => literal(template),
            });
        }
        let pieces = template.split(['{', '}']).enumerate();
        let pieces: Vec<_> = pieces.filter(|(_, piece)| !piece.is_empty()).collect();
        let piece = |(nth, text): &(usize, &str)| {
            if nth % 2 == 0 {
                return Some(literal(text));
            }
            let value = self.value(&expression(text)?, false)?;
            Some(if pieces.len() > 1 && value.contains(' ') {
                format!("({value})")
            } else {
                value
            })
        };
        Some(
            pieces
                .iter()
                .map(piece)
                .collect::<Option<Vec<_>>>()?
                .join(" .. "),
        )
    }
}
