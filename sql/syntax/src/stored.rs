//! Expressions and queries that definitions keep. They are stored as their text, and parsed once when first used.

use std::collections::HashSet;
use std::fmt;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, OnceLock};

use drumlin_types::Result;
use serde::{Deserialize, Serialize};
use sqlparser::ast::{self, AccessExpr, Expr, Ident, Visit, Visitor};
use sqlparser::tokenizer::{Location, Token};

use crate::grammar::{parse_expression, parse_query};
use crate::lexer::{advance, tokenize};
use crate::respell::is_word;
use crate::{Name, fold, quote_identifier};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expression {
    text: String,
    #[serde(skip)]
    tree: OnceLock<Arc<Expr>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct QueryText {
    text: String,
    #[serde(skip)]
    tree: OnceLock<Arc<ast::Query>>,
}

fn parse_once<T>(cell: &OnceLock<Arc<T>>, parse: impl FnOnce() -> Result<T>) -> Result<&Arc<T>> {
    match cell.get() {
        Some(tree) => Ok(tree),
        None => parse().map(|tree| cell.get_or_init(|| Arc::new(tree))),
    }
}

impl Expression {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), tree: OnceLock::new() }
    }

    pub fn column(name: &str) -> Self {
        Self::new(quote_identifier(name))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its spans point into [`Self::text`].
    pub fn tree(&self) -> Result<&Arc<Expr>> {
        parse_once(&self.tree, || parse_expression(&self.text))
    }

    /// The expression where `condition` holds, and NULL elsewhere.
    pub fn only_where(&self, condition: Option<&Self>) -> Self {
        condition.map_or_else(|| self.clone(), |condition| Self::new(format!("CASE WHEN {condition} THEN {self} END")))
    }

    /// Its text in parentheses, unless it has them already.
    pub fn parenthesized(&self) -> String {
        let has_them = self.tree().is_ok_and(|tree| matches!(**tree, Expr::Nested(_)));
        if has_them { self.text.clone() } else { format!("({self})") }
    }

    /// The column's name, if the expression is no more than that.
    pub fn as_column(&self) -> Option<String> {
        let mut expr: &Expr = self.tree().ok()?;
        while let Expr::Nested(inner) = expr {
            expr = inner;
        }
        if let Expr::Identifier(ident) = expr { Some(fold(ident)) } else { None }
    }

    /// The identifiers that may name a column of `table`.
    fn column_idents(&self, table: &str) -> Result<Vec<Ident>> {
        let mut finder = ColumnFinder { table, parameters: Vec::new(), passed: HashSet::new(), found: Vec::new() };
        let _ = self.tree()?.visit(&mut finder);
        Ok(finder.found)
    }

    pub fn mentions(&self, table: &str, column: &str) -> Result<bool> {
        Ok(self.column_idents(table)?.iter().any(|ident| fold(ident) == column))
    }

    pub fn rename_column(&mut self, table: &str, column: &str, to: &str) -> Result<()> {
        let idents = self.column_idents(table)?.into_iter().filter(|ident| fold(ident) == column);
        let edits = idents.map(|ident| (ident.span.start..ident.span.end, quote_identifier(to).into_owned()));
        *self = Self::new(edit(&self.text, edits.collect()));
        Ok(())
    }

    /// Removes `table.` before columns, so that the expression survives a rename of the table.
    pub fn unqualify(&mut self, table: &str) -> Result<()> {
        let mut edits = Vec::new();
        let _ = ast::visit_expressions(self.tree()?.as_ref(), |expr| {
            if let Some((first, second)) = qualified_column(expr, table) {
                edits.push((first.span.start..second.span.start, String::new()));
            }
            ControlFlow::<()>::Continue(())
        });
        *self = Self::new(edit(&self.text, edits));
        Ok(())
    }
}

/// The two names that `expr` begins with, if the first is `table`.
fn qualified_column<'e>(expr: &'e Expr, table: &str) -> Option<(&'e Ident, &'e Ident)> {
    let (first, second) = match expr {
        Expr::CompoundIdentifier(path) => (path.first()?, path.get(1)?),
        Expr::CompoundFieldAccess { root, access_chain } => match (&**root, access_chain.first()?) {
            (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(second))) => (first, second),
            _ => return None,
        },
        _ => return None,
    };
    (fold(first) == table).then_some((first, second))
}

/// Collects the identifiers that are not qualifiers, fields or the parameters of lambdas.
struct ColumnFinder<'a> {
    table: &'a str,
    /// Those of the lambdas around the present place.
    parameters: Vec<String>,
    /// Where the identifiers start that were judged with the expression around them.
    passed: HashSet<Location>,
    found: Vec<Ident>,
}

impl ColumnFinder<'_> {
    fn consider(&mut self, ident: &Ident) {
        if !self.passed.contains(&ident.span.start) && !self.parameters.contains(&fold(ident)) {
            self.found.push(ident.clone());
        }
    }
}

impl Visitor for ColumnFinder<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Some((qualifier, column)) = qualified_column(expr, self.table) {
            self.passed.insert(qualifier.span.start);
            self.found.push(column.clone());
        }
        match expr {
            Expr::Identifier(ident) => self.consider(ident),
            Expr::CompoundIdentifier(path) if let Some(first) = path.first() => self.consider(first),
            Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        self.passed.insert(field.span.start);
                    }
                }
            }
            Expr::Lambda(lambda) => self.parameters.extend(lambda.params.iter().map(|parameter| fold(&parameter.name))),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::Lambda(lambda) = expr {
            self.parameters.truncate(self.parameters.len() - lambda.params.len());
        }
        ControlFlow::Continue(())
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl QueryText {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), tree: OnceLock::new() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its spans point into [`Self::text`].
    pub fn tree(&self) -> Result<&Arc<ast::Query>> {
        parse_once(&self.tree, || parse_query(&self.text))
    }

    /// False only if the query surely reads no column of this name: it neither names it nor takes columns wholesale.
    pub fn may_read(&self, column: &str) -> Result<bool> {
        let lexemes = tokenize(&self.text)?;
        let takes_all = |before: &Token, token: &Token, after: Option<&Token>| {
            let ends_item = after.is_none_or(|after| {
                matches!(after, Token::Comma | Token::RParen) || is_word(after, "from") || is_word(after, "except")
            });
            (*token == Token::Mul && *before != Token::LParen && ends_item) || is_word(token, "natural")
        };
        let reads = lexemes.iter().enumerate().any(|(index, lexeme)| {
            let beside = |index: Option<usize>| Some(&lexemes.get(index?)?.token.token);
            match &lexeme.token.token {
                Token::Word(word) if fold(&word.to_ident(lexeme.token.span)) == column => true,
                token if is_word(token, "table") => true,
                token => takes_all(beside(index.checked_sub(1)).unwrap_or(&Token::EOF), token, beside(Some(index + 1))),
            }
        });
        Ok(reads || self.tree()?.visit(&mut ColumnAliases).is_break())
    }

    /// The text with the tables in its FROM lists replaced. `replace` gets a table's name and whether it has an alias.
    pub fn replace_tables(&self, replace: &dyn Fn(&Name, bool) -> Option<String>) -> Result<String> {
        let mut replacer = TableReplacer { replace, common_tables: Vec::new(), edits: Vec::new() };
        let _ = self.tree()?.visit(&mut replacer);
        Ok(edit(&self.text, replacer.edits))
    }
}

/// Stops at a table whose columns are renamed by position.
struct ColumnAliases;

impl Visitor for ColumnAliases {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        match factor {
            ast::TableFactor::Table { alias: Some(alias), args: None, .. } if !alias.columns.is_empty() => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

struct TableReplacer<'a> {
    replace: &'a dyn Fn(&Name, bool) -> Option<String>,
    /// The names of CTEs in scope, each with the place from which it hides a table.
    common_tables: Vec<(String, Location)>,
    edits: Vec<(Range<Location>, String)>,
}

impl Visitor for TableReplacer<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        if let Some(with) = &query.with {
            self.common_tables.extend(with.cte_tables.iter().map(|cte| {
                let visible_from = if with.recursive { &with.with_token } else { &cte.closing_paren_token };
                (fold(&cte.alias.name), visible_from.0.span.end)
            }));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let count = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        self.common_tables.truncate(self.common_tables.len() - count);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        if let ast::TableFactor::Table { name, alias, args: None, .. } = factor {
            let idents: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
            let name: Name = idents.iter().map(|ident| fold(ident)).collect();
            if let (Some(first), Some(last)) = (idents.first(), idents.last())
                && !self.common_tables.iter().any(|(cte, from)| name == [cte.as_str()] && first.span.start >= *from)
                && let Some(replacement) = (self.replace)(&name, alias.is_some())
            {
                self.edits.push((first.span.start..last.span.end, replacement));
            }
        }
        ControlFlow::Continue(())
    }
}

/// Replaces pieces of `text` that do not overlap.
fn edit(text: &str, mut edits: Vec<(Range<Location>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    edits.dedup();
    let mut edits = edits.iter().peekable();
    let mut edited = String::new();
    let mut here = Location::new(1, 1);
    for character in text.chars() {
        edits.next_if(|(range, _)| range.end <= here);
        match edits.peek() {
            Some((range, replacement)) if range.start == here => edited.push_str(replacement),
            Some((range, _)) if range.contains(&here) => {}
            _ => edited.push(character),
        }
        here = advance(here, character);
    }
    edited
}
