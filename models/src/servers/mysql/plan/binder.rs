//! Resolves the names in expressions, and settles what depends on the columns' types.

use std::cell::Cell;
use std::ops::Range;

use smol_str::SmolStr;

use super::comparing::comparing_collation;
use super::schema::{Schema, Table, TableId, same_name};
use super::select::{Aggregation, Select};
use super::shape::Shape;
use super::{Nested, Result};

use crate::servers::mysql::{ErrorCode, SqlError, Value};
use crate::sql::tree::{self, Expr, Locking, Name, Op, Subquery, Usage};
use crate::sql::types::Type;

#[derive(Clone, Debug, Default)]
pub struct Slot {
    pub kind: Option<Type>,
    pub shape: Shape,
    /// Whether any expression reads it.
    pub used: bool,
}

/// A table or a derived table, as names see it.
#[derive(Clone)]
pub struct Relation {
    pub called: SmolStr,
    /// What an error calls it.
    pub name: SmolStr,
    pub columns: Vec<SmolStr>,
    pub start: usize,
    /// The columns that USING has merged into another table's.
    pub merged: Vec<usize>,
}

impl Relation {
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|known| same_name(known, name))
    }
}

/// The names that one SELECT brings into sight.
#[derive(Default)]
pub struct Block {
    pub relations: Vec<Relation>,
    /// The selected items, which GROUP BY, HAVING and ORDER BY may name.
    pub labels: Vec<(SmolStr, Expr)>,
    pub labels_first: bool,
    /// `None` where an aggregate is not allowed.
    pub aggregations: Option<Vec<Aggregation>>,
    pub windows: Vec<Aggregation>,
    /// The slots that `*` stands for, in order.
    pub listed: Vec<usize>,
}

pub struct Binder<'a> {
    pub schema: &'a Schema,
    pub slots: Vec<Slot>,
    /// Innermost last.
    pub blocks: Vec<Block>,
    /// Every slot that a name has been resolved to.
    references: Vec<usize>,
    /// How many of the expressions so far are [mixtures](super::mixtures).
    mixtures: usize,
    pub nested: Vec<Nested>,
    pub uses: Vec<(TableId, Option<Locking>)>,
    /// The tables that subqueries read, other than through a derived table.
    pub read_in_subqueries: Vec<TableId>,
    pub derived_depth: usize,
    /// It is for a write in which a warning is an error.
    pub is_strict: bool,
    pub is_in_a_filter: bool,
    /// It is for an expression of a flow, in which a choice keeps the type of what it chooses.
    pub is_outside_sql: bool,
    /// A time is computed from a text column, for which MySQL shows six places.
    pub has_time_from_text: Cell<bool>,
}

/// Binds an expression of a table's definition, which looks at one row of it.
pub fn on_row_of(table: &Table, expr: &Expr) -> Result<Expr> {
    let no_tables = Schema::default();
    let mut binder = Binder::new(&no_tables);
    binder.blocks.push(Block::default());
    let slots = binder.add_table(table, &table.name)?;
    Ok(binder.expr(expr)?.on_row(&slots))
}

/// Binds an expression of a flow, which sees no table.
pub fn on_its_own(expr: &Expr) -> Result<Expr> {
    let no_tables = Schema::default();
    let mut binder = Binder::new(&no_tables);
    binder.is_outside_sql = true;
    binder.blocks.push(Block::default());
    binder.expr(expr)
}

impl<'a> Binder<'a> {
    pub fn new(schema: &'a Schema) -> Binder<'a> {
        Binder {
            schema,
            slots: Vec::new(),
            blocks: Vec::new(),
            references: Vec::new(),
            mixtures: 0,
            nested: Vec::new(),
            uses: Vec::new(),
            read_in_subqueries: Vec::new(),
            derived_depth: 0,
            is_strict: false,
            is_in_a_filter: false,
            is_outside_sql: false,
            has_time_from_text: Cell::new(false),
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn block(&mut self) -> &mut Block {
        self.blocks
            .last_mut()
            .expect("every expression is in a block")
    }

    /// Returns the slots of a table's row. The one after them is for what identifies the row.
    pub fn add_table(&mut self, table: &Table, called: &SmolStr) -> Result<Range<usize>> {
        let slot = |kind: &Type| Slot {
            kind: Some(kind.clone()),
            shape: Shape::of_column(kind),
            used: false,
        };
        let slots = table.columns.iter().map(|column| slot(&column.kind));
        let slots = slots.chain(table.has_row_id.then(Slot::default)).collect();
        let columns = table
            .columns
            .iter()
            .map(|column| column.name.clone())
            .collect();
        self.add_relation(called, &table.name, columns, slots)
    }

    pub fn add_relation(
        &mut self,
        called: &SmolStr,
        name: &SmolStr,
        columns: Vec<SmolStr>,
        slots: Vec<Slot>,
    ) -> Result<Range<usize>> {
        let start = self.slots.len();
        self.block().listed.extend(start..start + columns.len());
        let relations = &mut self.block().relations;
        if relations
            .iter()
            .any(|other| same_name(&other.called, called))
        {
            return Err(SqlError::invalid(format!(
                "two tables are called `{called}`; give one an alias"
            )));
        }
        relations.push(Relation {
            called: called.clone(),
            name: name.clone(),
            columns,
            start,
            merged: Vec::new(),
        });
        self.slots.extend(slots);
        self.slots.push(Slot::default());
        Ok(start..self.slots.len() - 1)
    }

    pub fn refer(&mut self, slot: usize) -> Expr {
        self.slots[slot].used = true;
        self.references.push(slot);
        Expr::Slot(slot)
    }

    /// The slot of a column of these relations, if they have it.
    pub fn find(relations: &[Relation], name: &Name) -> Result<Option<usize>> {
        let mut slots = relations.iter().filter_map(|relation| {
            let column = relation.column(&name.column)?;
            let is_meant = match &name.table {
                Some(table) => same_name(table, &relation.called),
                None => !relation.merged.contains(&column),
            };
            is_meant.then_some(relation.start + column)
        });
        match (slots.next(), slots.next()) {
            (Some(_), Some(_)) => {
                let message = format!(
                    "more than one table has a column `{}`; say which is meant",
                    name.column
                );
                Err(SqlError::new(ErrorCode::AMBIGUOUS_COLUMN, message))
            }
            (slot, _) => Ok(slot),
        }
    }

    fn resolve(&mut self, name: &Name) -> Result<Expr> {
        for block in self.blocks.iter().rev() {
            let mut labels = block.labels.iter().filter(|_| name.table.is_none());
            let labelled = labels.find(|(label, _)| same_name(label, &name.column));
            let labelled = labelled.map(|(_, expr)| expr.clone());
            let column = match labelled {
                Some(_) if block.labels_first => None,
                _ => Binder::find(&block.relations, name)?,
            };
            if let Some(expr) = column.map(Expr::Slot).or(labelled) {
                return Ok(expr.map(&mut |part| match part {
                    Expr::Slot(slot) => Some(self.refer(*slot)),
                    _ => None,
                }));
            }
        }
        Err(self.unknown(name))
    }

    pub fn unknown(&self, name: &Name) -> SqlError {
        let code = ErrorCode::UNKNOWN_COLUMN;
        let mut relations: Vec<_> = self
            .blocks
            .iter()
            .rev()
            .flat_map(|block| &block.relations)
            .collect();
        if let Some(table) = &name.table {
            if !relations
                .iter()
                .any(|relation| same_name(&relation.called, table))
            {
                let known = relations.iter().map(|relation| relation.called.as_str());
                return SqlError::unknown(
                    code,
                    format_args!("no table here is called `{table}`"),
                    table,
                    known,
                );
            }
            relations.retain(|relation| same_name(&relation.called, table));
        }
        let what = match &relations[..] {
            [] => return name.needs_a_table(),
            [only] => format!("table `{}` has no column `{}`", only.name, name.column),
            _ => format!("no table here has a column `{}`", name.column),
        };
        let known = relations.iter().flat_map(|relation| &relation.columns);
        SqlError::unknown(
            code,
            format_args!("{what}"),
            &name.column,
            known.map(SmolStr::as_str),
        )
    }

    pub fn expr(&mut self, expr: &Expr) -> Result<Expr> {
        match expr {
            Expr::Name(name) => self.resolve(name),
            Expr::Apply(op, args, _) => {
                let before = self.mixtures;
                let args = self.exprs(args)?;
                let is_a_mixture = !self.is_outside_sql
                    && self.check_mixture(*op, &args, self.mixtures > before)?;
                self.mixtures = before + usize::from(is_a_mixture);
                self.apply(*op, args)
            }
            Expr::Subquery(subquery) => self.subquery(subquery),
            Expr::Aggregate(aggregate) => self.aggregate(aggregate),
            other => Ok(other.clone()),
        }
    }

    pub fn exprs(&mut self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    /// Binds SELECTs inside the current one. Returns their number, and the outer columns that they read.
    pub fn nest(&mut self, parts: &[tree::Select]) -> Result<(usize, Vec<Expr>)> {
        let (first_slot, first_reference) = (self.slots.len(), self.references.len());
        let count = parts.len();
        let mut parts: Vec<Select> = parts
            .iter()
            .map(|part| self.select(part))
            .collect::<Result<_>>()?;
        if parts
            .iter()
            .any(|part| part.items.len() != parts[0].items.len())
        {
            return Err(SqlError::invalid(
                "the parts of a UNION must select equally many columns",
            ));
        }
        for at in (0..parts[0].items.len()).filter(|_| count > 1) {
            let items = Vec::from_iter(parts.iter().map(|part| &part.items[at]));
            if items
                .iter()
                .any(|item| matches!(self.kind(item), Some(Type::Bit { .. })))
            {
                return Err(SqlError::unsupported("BIT in a UNION"));
            }
            let unify = self.unifier(&items, false)?;
            let shape = Shape::common(
                &Vec::from_iter(items.iter().map(|item| self.shape(item))),
                false,
            );
            for part in &mut parts {
                part.items[at] = unify(part.items[at].clone());
                part.columns[at] = Slot {
                    shape: shape.clone(),
                    ..Slot::default()
                };
            }
        }
        let outer = self.references[first_reference..]
            .iter()
            .filter(|slot| **slot < first_slot);
        let outer: Vec<_> = outer.map(|slot| Expr::Slot(*slot)).collect();
        self.nested.push(Nested {
            parts,
            correlated: !outer.is_empty(),
        });
        Ok((self.nested.len() - 1, outer))
    }

    #[inline(never)]
    fn subquery(
        &mut self,
        Subquery {
            usage,
            subjects,
            select,
        }: &Subquery,
    ) -> Result<Expr> {
        let mut args = self.exprs(subjects)?;
        if matches!(usage, Usage::Any(_)) && select.search.limit.is_some() {
            let message = "MySQL refuses a LIMIT in the subquery of IN, ANY or ALL (error 1235); read it through a derived table";
            return Err(SqlError::new(ErrorCode::UNSUPPORTED, message));
        }
        let mut select = select.clone();
        if *usage == Usage::Exists {
            select
                .search
                .limit
                .get_or_insert(Expr::Value(Value::Int(1)));
            if select.having.is_none()
                && select
                    .items
                    .iter()
                    .all(|item| matches!(item.expr, Expr::Wildcard(_)))
            {
                select.items.truncate(1);
                select.items[0].expr = Expr::Value(Value::Int(1));
            }
        }
        let (id, outer) = self.nest(&[select])?;
        let columns = &self.nested[id].parts[0].columns;
        if *usage != Usage::Exists && columns.len() != args.len().max(1) {
            return Err(wrong_width(args.len()));
        }
        let mut collations = Vec::new();
        for ((subject, column), item) in args
            .iter()
            .zip(columns)
            .zip(&self.nested[id].parts[0].items)
        {
            self.check_pair([subject, item])?;
            let shapes = [self.shape(subject), column.shape.clone()];
            let is_no_plain_number = shapes.iter().any(|shape| {
                shape.is(|sample| matches!(sample, Value::DateTime(_) | Value::Time(_)))
            }) || self.has_no_sure_number(subject)
                || self.has_no_sure_number(item)
                || matches!(self.kind(subject), Some(Type::Enum(_)))
                || matches!(column.kind, Some(Type::Enum(_)));
            if shapes
                .iter()
                .any(|shape| shape.is(|sample| matches!(sample, Value::Json(_))))
                || is_no_plain_number && shapes.iter().any(|shape| shape.is(Value::is_number))
            {
                return Err(SqlError::unsupported(
                    "comparing JSON, or an ENUM or a date with numbers, through a subquery",
                ));
            }
            if shapes
                .iter()
                .all(|shape| !shape.is(|sample| !matches!(sample, Value::Text(_))))
            {
                collations.push(comparing_collation(&shapes)?);
            }
        }
        collations.dedup();
        if collations.len() > 1 {
            return Err(SqlError::unsupported(
                "a row of texts in unlike collations before a subquery",
            ));
        }
        let collation = collations.pop();
        let narrow = |number| {
            u16::try_from(number)
                .map_err(|_| SqlError::invalid("this statement has too many subqueries"))
        };
        let op = Op::Subquery {
            id: narrow(id)?,
            usage: *usage,
            subjects: narrow(args.len())?,
        };
        args.extend(outer);
        Ok(Expr::Apply(op, args, collation.unwrap_or_default()))
    }

    /// The type of a bound expression that is just a column.
    pub fn kind(&self, expr: &Expr) -> Option<&Type> {
        match expr {
            Expr::Slot(at) => self.slots[*at].kind.as_ref(),
            Expr::Apply(Op::Proposed, args, _) => self.kind(&args[0]),
            Expr::Apply(
                Op::Subquery {
                    id,
                    usage: Usage::Scalar,
                    ..
                },
                ..,
            ) => self.nested[usize::from(*id)].parts[0].columns[0]
                .kind
                .as_ref(),
            _ => None,
        }
    }
}

pub fn wrong_width(subjects: usize) -> SqlError {
    match subjects {
        0 | 1 => SqlError::invalid("this subquery must select one column"),
        _ => SqlError::invalid(format!("this subquery must select {subjects} columns")),
    }
}
