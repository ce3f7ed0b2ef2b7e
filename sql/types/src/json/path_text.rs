//! The canonical text of a SQL/JSON path, which reads back as the same path.

use std::fmt;

use recursive::recursive;

use super::{JsonPath, PathExpr, PathStep, write_string};

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::from(if self.is_strict { "strict " } else { "" });
        write_expr(&self.expr, true, &mut text);
        f.write_str(&text)
    }
}

/// With `encloses`, an operator that has no parentheses of its own gets some.
#[recursive]
fn write_expr(expr: &PathExpr, encloses: bool, out: &mut String) {
    let is_operation =
        matches!(expr, PathExpr::Unary("+" | "-", _) | PathExpr::Binary(..) | PathExpr::LikeRegex { .. });
    if encloses && is_operation {
        return write_between("(", expr, ")", out);
    }
    let write_operand =
        |operand: &PathExpr, out: &mut String| write_expr(operand, operand.binding() <= expr.binding(), out);
    match expr {
        PathExpr::Root => out.push('$'),
        PathExpr::Current => out.push('@'),
        PathExpr::Last => out.push_str("last"),
        PathExpr::Variable(name) => {
            out.push('$');
            write_string(name, out);
        }
        PathExpr::Literal(text) => out.push_str(text),
        PathExpr::Step(source, step) => {
            // PostgreSQL leaves `!`, `exists` and `is unknown` bare here, and then cannot read its own text.
            if source.is_predicate() || source.as_number().is_some() {
                write_between("(", source, ")", out);
            } else {
                write_expr(source, true, out);
            }
            write_step(step, out);
        }
        PathExpr::Unary("!", operand) => write_between("!(", operand, ")", out),
        PathExpr::Unary("exists", operand) => write_between("exists (", operand, ")", out),
        PathExpr::Unary("is unknown", operand) => write_between("(", operand, ") is unknown", out),
        PathExpr::Unary(sign, operand) => {
            out.push_str(sign);
            write_operand(operand, out);
        }
        PathExpr::Binary(operator, left, right) => {
            write_operand(left, out);
            out.extend([" ", *operator, " "]);
            write_operand(right, out);
        }
        PathExpr::LikeRegex { text, pattern, flags } => {
            write_operand(text, out);
            out.push_str(" like_regex ");
            write_string(pattern, out);
            if !flags.is_empty() {
                out.push_str(" flag ");
                write_string(flags, out);
            }
        }
    }
}

fn write_between(before: &str, expr: &PathExpr, after: &str, out: &mut String) {
    out.push_str(before);
    write_expr(expr, false, out);
    out.push_str(after);
}

fn write_step(step: &PathStep, out: &mut String) {
    match step {
        PathStep::Member(name) => {
            out.push('.');
            write_string(name, out);
        }
        PathStep::AnyMember => out.push_str(".*"),
        PathStep::Descendants(levels) => {
            let level = |level: u32| if level == u32::MAX { "last".to_owned() } else { level.to_string() };
            out.push_str(&match (*levels.start(), *levels.end()) {
                (0, u32::MAX) => ".**".to_owned(),
                (first, last) if first == last => format!(".**{{{}}}", level(first)),
                (first, last) => format!(".**{{{} to {}}}", level(first), level(last)),
            });
        }
        PathStep::AnyElement => out.push_str("[*]"),
        PathStep::Elements(ranges) => {
            for (index, (start, end)) in ranges.iter().enumerate() {
                write_between(if index == 0 { "[" } else { "," }, start, "", out);
                if let Some(end) = end {
                    write_between(" to ", end, "", out);
                }
            }
            out.push(']');
        }
        PathStep::Filter(condition) => write_between("?(", condition, ")", out),
        PathStep::Method(name) => out.extend([".", *name, "()"]),
    }
}
