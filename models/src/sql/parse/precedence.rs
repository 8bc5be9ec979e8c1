//! Refuses an expression that `sqlparser` has grouped otherwise than MySQL would.
//!
//! The two rank the common operators alike, but not XOR, the bit operators, or LIKE and IN beside
//! a comparison.

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::Result;
use crate::sql::SqlError;

/// MySQL's levels, the loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Assignment,
    Or,
    Xor,
    And,
    Not,
    Comparison,
    Predicate,
    BitOr,
    BitAnd,
    Shift,
    Sum,
    Product,
    BitXor,
    Operand,
}

fn level(expr: &Expr) -> Level {
    use BinaryOperator as B;
    match expr {
        Expr::BinaryOp { op, .. } => match op {
            B::Assignment => Level::Assignment,
            B::Or => Level::Or,
            B::Xor => Level::Xor,
            B::And | B::PGOverlap => Level::And,
            B::BitwiseOr => Level::BitOr,
            B::BitwiseAnd => Level::BitAnd,
            B::PGBitwiseShiftLeft | B::PGBitwiseShiftRight => Level::Shift,
            B::Plus | B::Minus => Level::Sum,
            B::Multiply | B::Divide | B::MyIntegerDivide | B::Modulo => Level::Product,
            B::BitwiseXor => Level::BitXor,
            _ => Level::Comparison,
        },
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            ..
        } => Level::Not,
        Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::AnyOp { .. }
        | Expr::AllOp { .. } => Level::Comparison,
        Expr::In { .. } | Expr::Like { .. } | Expr::Between { .. } => Level::Predicate,
        _ => Level::Operand,
    }
}

/// Looks only at the outermost operator and its operands.
pub fn check(expr: &Expr) -> Result<()> {
    let own = level(expr);
    let is_grouped_alike = match expr {
        Expr::BinaryOp { left, right, .. } => {
            level(left) >= own && (level(right) > own || own == Level::Assignment)
        }
        Expr::UnaryOp { expr: operand, .. }
        | Expr::IsNull(operand)
        | Expr::IsNotNull(operand)
        | Expr::IsTrue(operand)
        | Expr::IsNotTrue(operand)
        | Expr::IsFalse(operand)
        | Expr::IsNotFalse(operand) => level(operand) >= own,
        Expr::In { expr: subject, .. } => level(subject) > own,
        Expr::Like {
            expr: subject,
            pattern,
            ..
        } => level(subject) > own && level(pattern) > own,
        Expr::Between {
            expr: subject,
            low,
            high,
            ..
        } => [subject, low, high]
            .iter()
            .all(|operand| level(operand) > own),
        _ => true,
    };
    if is_grouped_alike {
        return Ok(());
    }
    let shown: String = expr.to_string().chars().take(80).collect();
    Err(SqlError::invalid(format!(
        "add brackets to `{shown}`, to say which operator comes first"
    )))
}
