//! Gives each expression its type, and puts in the conversions that PostgreSQL makes unasked.

use super::super::functions::{self, Coerce, Typed, apply, converted, mismatch};
use super::super::types::Type;
use super::super::types::cast::{self, Coercion};
use super::binder::Binder;
use super::select::Select;
use super::{Columns, Nested, Result};
use crate::Approximation;
use crate::sql::sqlstate::{CANNOT_COERCE, DATATYPE_MISMATCH, UNDEFINED_FUNCTION};
use crate::sql::tree::{self, Comparison, Expr, Op, Overloaded, Subquery, Usage};
use crate::sql::{Dialect, SqlError};

impl Coerce for Binder<'_> {
    fn coerce(&mut self, value: Typed, to: Type, coercion: Coercion) -> Result<Expr> {
        match (cast::needed(value.kind, to), &value.expr) {
            (Some(needed), _) if needed <= coercion => {}
            (_, Expr::Param(nth)) if cast::suits_a_parameter(value.kind, to) => {
                self.sent_as[*nth] = Some(to)
            }
            _ if matches!(to, Type::Opaque(_)) || matches!(value.kind, Type::Opaque(_)) => {
                return Err(SqlError::unsupported(format!(
                    "a cast of {} to {to}",
                    value.kind
                )));
            }
            _ if coercion == Coercion::Explicit => {
                return Err(SqlError::new(
                    CANNOT_COERCE,
                    format!("there is no cast of {} to {to}", value.kind),
                ));
            }
            _ => return Err(mismatch(&value, to)),
        }
        converted(value, to, coercion)
    }
}

fn boolean(op: Op, args: impl Into<Vec<Expr>>) -> Typed {
    Typed::new(apply(op, args), Type::Bool)
}

impl Binder<'_> {
    pub fn expr(&mut self, expr: &Expr) -> Result<Typed> {
        match expr {
            Expr::Value(value) => Ok(Typed::new(expr.clone(), Type::of(value))),
            Expr::Param(nth) => Ok(Typed::new(expr.clone(), self.parameters[*nth])),
            Expr::Name(name) => self.resolve(name),
            Expr::Apply(op, args, _) => self.apply(*op, args),
            Expr::Subquery(subquery) => self.subquery(subquery),
            Expr::Aggregate(aggregate) => self.aggregate(aggregate),
            Expr::Variable(_) => Err(SqlError::of_dialect(Dialect::Mysql, "a variable with @")),
            _ => Err(SqlError::invalid("`*` and DEFAULT cannot stand here")),
        }
    }

    pub fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// Operands that are compared with each other.
    pub fn compared(&mut self, operands: Vec<Typed>, is_ordered: bool) -> Result<Vec<Expr>> {
        // Beside a text in quotes these keep their own rules. Beside a column of text they lose them.
        let (exprs, kind) = self.unify(operands, UNDEFINED_FUNCTION)?;
        let is_plain = matches!(kind, Type::Enum(_)) && !is_ordered;
        exprs
            .into_iter()
            .map(|expr| {
                if is_plain {
                    Ok(expr)
                } else {
                    Typed::new(expr, kind).key()
                }
            })
            .collect()
    }

    fn apply(&mut self, op: Op, args: &[Expr]) -> Result<Typed> {
        if let Op::And | Op::Or | Op::Not | Op::IsTrue = op {
            return Ok(boolean(
                op,
                args.iter()
                    .map(|arg| self.condition(arg))
                    .collect::<Result<Vec<_>>>()?,
            ));
        }
        if let Op::Case { operand } = op {
            return self.case(operand, args);
        }
        if let (Op::Overloaded(Overloaded::Cast(name)), [only @ Expr::Apply(_, items, _)]) =
            (op, args)
            && only.called() == Some("array")
            && let Type::Array(element) = self.schema.catalog.kind(name)?
        {
            let items = self
                .exprs(items)?
                .into_iter()
                .map(|item| self.coerce(item, *element, Coercion::Explicit));
            return Ok(functions::array(items.collect::<Result<_>>()?, *element));
        }
        let mut args = self.exprs(args)?;
        Ok(match op {
            Op::Compare(how) => boolean(op, self.compared(args, how.less != how.greater)?),
            Op::NullSafeEqual | Op::In => boolean(op, self.compared(args, false)?),
            Op::Between => boolean(op, self.compared(args, true)?),
            Op::IsNull => boolean(op, [args.remove(0).expr]),
            Op::Like => {
                let ignores_case = args[0].kind == Type::Citext;
                let texts = args.into_iter().map(|arg| {
                    match self.coerce(arg, Type::TEXT, Coercion::Implicit) {
                        Ok(text) if ignores_case => Typed::new(text, Type::Citext).key(),
                        other => other.map_err(|error| SqlError {
                            code: UNDEFINED_FUNCTION,
                            ..error
                        }),
                    }
                });
                boolean(op, texts.collect::<Result<Vec<_>>>()?)
            }
            Op::Coalesce | Op::NullIf => {
                let (args, kind) = self.unify(args, DATATYPE_MISMATCH)?;
                Typed::new(apply(op, args), kind)
            }
            Op::Overloaded(Overloaded::Cast(name)) => {
                let (value, kind) = (args.remove(0), self.schema.catalog.kind(name)?);
                // In brackets of its own, a parameter no longer takes the type of its place.
                let cast = match self.coerce(value, kind, Coercion::Explicit)? {
                    parameter @ Expr::Param(_) => apply(Op::Coalesce, [parameter]),
                    other => other,
                };
                Typed::new(cast, kind)
            }
            Op::Overloaded(Overloaded::Any(how)) => {
                let (subject, array) = (args.remove(0), args.remove(0));
                let has_text = subject.kind.is_text()
                    || matches!(array.kind, Type::Array(element) if element.is_text());
                if how.less != how.greater && has_text {
                    self.approximations = self.approximations.with(Approximation::Collation);
                }
                Typed::new(
                    functions::compare_with_elements(self, *how, subject, array)?,
                    Type::Bool,
                )
            }
            Op::Overloaded(Overloaded::Function(name)) => self.call(name, args)?,
            _ => return Err(SqlError::unsupported("this operator or function")),
        })
    }

    fn case(&mut self, has_operand: bool, args: &[Expr]) -> Result<Typed> {
        let (operand, arms) = args.split_at(usize::from(has_operand));
        let (otherwise, pairs) = arms.split_last().expect("a CASE has an ELSE");
        let tests = pairs.iter().step_by(2);
        let mut tests = match has_operand {
            true => self
                .exprs(operand.iter().chain(tests))
                .and_then(|all| self.compared(all, false))?,
            false => tests
                .map(|test| self.condition(test))
                .collect::<Result<_>>()?,
        };
        let results = self.exprs(pairs.iter().skip(1).step_by(2).chain([otherwise]))?;
        let (mut results, kind) = self.unify(results, DATATYPE_MISMATCH)?;
        let (pairs, last) = (tests.split_off(operand.len()), results.pop());
        tests.extend(
            pairs
                .into_iter()
                .zip(results)
                .flat_map(<[_; 2]>::from)
                .chain(last),
        );
        Ok(Typed::new(
            apply(
                Op::Case {
                    operand: has_operand,
                },
                tests,
            ),
            kind,
        ))
    }

    /// Binds SELECTs inside the current one. Returns their number, their columns, and the outer columns that they read.
    pub fn nest(
        &mut self,
        parts: &[tree::Select],
        is_order_seen: bool,
    ) -> Result<(usize, Columns, Vec<Expr>)> {
        let (first_slot, first_reference, effects) =
            (self.slots.len(), self.references.len(), self.effects);
        let mut parts: Vec<Select> = parts
            .iter()
            .map(|part| self.select(part, is_order_seen))
            .collect::<Result<_>>()?;
        if parts
            .iter()
            .any(|part| part.items.len() != parts[0].items.len())
        {
            return Err(SqlError::invalid(
                "the parts of a UNION or of VALUES must have equally many columns",
            ));
        }
        let mut columns = parts[0].columns.clone();
        for (at, (_, kind)) in columns
            .iter_mut()
            .enumerate()
            .filter(|_| parts.len() > 1)
            .collect::<Vec<_>>()
        {
            let items = parts
                .iter()
                .map(|part| Typed::new(part.items[at].clone(), part.columns[at].1));
            let (items, common) = self.unify(items.collect(), DATATYPE_MISMATCH)?;
            parts
                .iter_mut()
                .zip(items)
                .for_each(|(part, item)| part.items[at] = item);
            *kind = common;
        }
        let outer = self.references[first_reference..]
            .iter()
            .filter(|slot| **slot < first_slot);
        let outer: Vec<_> = outer.map(|slot| Expr::Slot(*slot)).collect();
        self.repeated_effects += usize::from(!outer.is_empty() && self.effects > effects);
        self.nested.push(Nested {
            parts,
            is_correlated: !outer.is_empty(),
        });
        Ok((self.nested.len() - 1, columns, outer))
    }

    #[inline(never)]
    fn subquery(
        &mut self,
        Subquery {
            usage,
            subjects,
            select,
        }: &Subquery,
    ) -> Result<Typed> {
        let (subjects, mut select) = (self.exprs(subjects)?, select.clone());
        if *usage == Usage::Exists {
            select.search.limit.get_or_insert(Expr::Value(1.into()));
        }
        let is_order_seen = *usage != Usage::Exists && select.search.limit.is_some();
        let (id, columns, outer) = self.nest(&[select], is_order_seen)?;
        if *usage != Usage::Exists && columns.len() != subjects.len().max(1) {
            return Err(SqlError::invalid(format!(
                "this subquery must select {} column(s)",
                subjects.len().max(1)
            )));
        }
        let is_ordered = matches!(usage, Usage::Any(how) if how.less != how.greater);
        let mut args = Vec::new();
        for (at, subject) in subjects.into_iter().enumerate() {
            let item = Typed::new(
                self.nested[id].parts[0].items[at].clone(),
                columns[at].1.or_text(),
            );
            let mut sides = self.compared(vec![subject, item], is_ordered)?;
            self.nested[id].parts[0].items[at] = sides.remove(1);
            args.append(&mut sides);
        }
        let too_many = |_| SqlError::invalid("this statement has too many subqueries");
        let op = Op::Subquery {
            id: id.try_into().map_err(too_many)?,
            usage: *usage,
            subjects: args.len().try_into().map_err(too_many)?,
        };
        let kind = if *usage == Usage::Scalar {
            columns[0].1.or_text()
        } else {
            Type::Bool
        };
        Ok(Typed::new(apply(op, [args, outer].concat()), kind))
    }

    pub fn equal(&mut self, left: Typed, right: Typed) -> Result<Expr> {
        Ok(apply(
            Op::Compare(Comparison::EQUAL),
            self.compared(vec![left, right], false)?,
        ))
    }
}

impl Type {
    /// A text in quotes that nothing has given another type is text.
    pub fn or_text(self) -> Type {
        if self == Type::Unknown {
            Type::TEXT
        } else {
            self
        }
    }
}
