//! A draft's indexes and constraints, in both dialects.

use std::collections::HashMap;

use drumlin_catalog::{Check, Index, IndexOrder, IndexOrigin, IndexPredicate, KeyConstraint, KeyPart, Nulls, Term};
use drumlin_part::IndexKind;
use drumlin_syntax::{self as syntax, Constraint, ConstraintKind, Expression, PostgresIndex, SkipIndex};
use drumlin_text::Tokenizer;
use drumlin_types::{Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::draft::Draft;
use super::storage::depends_on_more_than_the_row;
use crate::table::{RowBinder, is_immutable};

/// ClickHouse's default.
const FALSE_POSITIVE_RATE: f64 = 0.025;
const GRANULARITY_MAX: u64 = 100_000_000;
const FILTER_BYTES_MAX: usize = 16 << 20;
const HASHES_MAX: usize = 32;
const NGRAM_LENGTH_MAX: usize = 8;
const DEFAULT_NGRAM_LENGTH: usize = 3;

impl Draft {
    pub fn add_skip_index(&mut self, index: &SkipIndex) -> Result<()> {
        let granularity = index.granularity.unwrap_or(1);
        if !(1..=GRANULARITY_MAX).contains(&granularity) || index.expressions.is_empty() {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "an index needs an expression, and a GRANULARITY from 1 to {GRANULARITY_MAX}"
            );
        }
        let (mut kind, terms) = (skip_index_kind(&index.method)?, self.terms(&index.expressions)?);
        // Only plain text has postings. An array is searched by its elements, which a Bloom filter holds.
        if let (IndexKind::Text(_), [term]) = (&kind, terms.as_slice())
            && is_text_array(&RowBinder::new(&self.relation).value(&term.expression, "index expressions")?.ty)
        {
            kind = IndexKind::BloomFilter { false_positive_rate: FALSE_POSITIVE_RATE };
        }
        let origin = IndexOrigin::Skip { method: index.method.clone() };
        self.push_index(Index {
            granularity: granularity as usize,
            ..self.new_index(index.name.clone(), terms, kind, origin)
        })
    }

    /// Every column already has bounds for each granule, so what a B-tree adds is a filter for equality.
    pub fn add_postgres_index(&mut self, index: &PostgresIndex) -> Result<()> {
        let expressions: Vec<Expression> = index.elements.iter().map(|element| element.expression.clone()).collect();
        let class = index.elements.iter().find_map(|element| element.operator_class.as_deref());
        let kind = match (index.method.as_str(), class) {
            ("btree", _) if index.unique => IndexKind::Unique,
            (method, _) if index.unique => {
                bail!(FEATURE_NOT_SUPPORTED, "access method \"{method}\" does not support unique indexes")
            }
            ("gin" | "gist", Some("gin_trgm_ops" | "gist_trgm_ops")) => {
                IndexKind::Text(Tokenizer::Ngrams(DEFAULT_NGRAM_LENGTH))
            }
            ("btree" | "hash" | "gin", _) => IndexKind::BloomFilter { false_positive_rate: FALSE_POSITIVE_RATE },
            ("brin", _) => IndexKind::MinMax,
            ("gist" | "spgist", _) => {
                bail!(FEATURE_NOT_SUPPORTED, "access method \"{}\" is not supported", index.method)
            }
            (method, _) => bail!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist"),
        };
        let mut predicate = None;
        if let Some(condition) = &index.predicate {
            let condition = self.own(condition)?;
            if depends_on_more_than_the_row(&RowBinder::new(&self.relation).condition(&condition, "WHERE")?)? {
                bail!(INVALID_OBJECT_DEFINITION, "functions in index predicate must be marked IMMUTABLE");
            }
            let guard = Expression::new("true").only_where(Some(&condition));
            let guard = index.unique.then(|| self.conditional_term(&guard));
            predicate = Some(IndexPredicate { condition, guard: guard.transpose()? });
        }
        let order = |element: &syntax::IndexElement| IndexOrder {
            operator_class: element.operator_class.clone(),
            descending: element.descending,
            nulls_first: element.nulls_first,
        };
        let include = index.include.iter().map(|name| Ok(self.relation.columns[self.relation.position(name)?].number));
        let (include, orders) = (include.collect::<Result<_>>()?, index.elements.iter().map(order).collect());
        let mut labels: Vec<String> = expressions.iter().map(label).collect::<Result<_>>()?;
        labels.extend_from_slice(&index.include);
        let name = index.name.clone().unwrap_or_else(|| self.choose_name(&labels, "idx"));
        let terms = match predicate {
            Some(_) => expressions.iter().map(|expression| self.conditional_term(expression)).collect(),
            None => self.terms(&expressions),
        }?;
        self.push_index(self.new_index(
            name,
            terms,
            kind,
            IndexOrigin::Postgres { method: index.method.clone(), orders, include, predicate },
        ))
    }

    fn new_index(&self, name: String, terms: Vec<Term>, kind: IndexKind, origin: IndexOrigin) -> Index {
        Index { oid: self.new_oid(), name, terms, kind, granularity: 1, origin, constraint: None, comment: None }
    }

    fn push_index(&mut self, index: Index) -> Result<()> {
        if self.relation.indexes().iter().any(|other| other.name == index.name) {
            return Err(duplicate_index(&index.name, index.is_in_schema()));
        }
        self.check_index(&index)?;
        let is_rival =
            |other: &Index| matches!(other.kind, IndexKind::Text(_)) && other.terms[0].column == index.terms[0].column;
        if matches!(index.kind, IndexKind::Text(_)) && self.relation.indexes().iter().any(is_rival) {
            bail!(DUPLICATE_OBJECT, "\"{}\" already has a text index", index.terms[0].expression);
        }
        self.table()?.indexes.push(index);
        Ok(())
    }

    /// Whether the index suits the types of its terms.
    pub fn check_index(&self, index: &Index) -> Result<()> {
        let binder = RowBinder::new(&self.relation);
        let splits_text = matches!(
            index.kind,
            IndexKind::Text(_) | IndexKind::TokenBloomFilter { .. } | IndexKind::NgramBloomFilter { .. }
        );
        if matches!(index.kind, IndexKind::Text(_)) && index.terms.len() != 1 {
            bail!(INVALID_OBJECT_DEFINITION, "a text index takes one column or expression");
        }
        for term in index.stored_terms() {
            let value = binder.value(&term.expression, "index expressions")?;
            let takes_arrays = !matches!(index.kind, IndexKind::Text(_));
            if splits_text && !value.ty.is_string() && !(takes_arrays && is_text_array(&value.ty)) {
                bail!(
                    DATATYPE_MISMATCH,
                    "index \"{}\" needs text, but \"{}\" is {}",
                    index.name,
                    term.expression,
                    value.ty
                );
            }
            if index.is_unique() && !is_immutable(&value.expr) {
                bail!(INVALID_OBJECT_DEFINITION, "functions in index expression must be marked IMMUTABLE");
            }
        }
        Ok(())
    }

    pub fn add_constraint(&mut self, constraint: &Constraint) -> Result<()> {
        if let Some(name) = constraint.name.as_ref().filter(|name| self.has_constraint(name)) {
            bail!(DUPLICATE_OBJECT, "constraint \"{name}\" for relation \"{}\" already exists", self.relation.name);
        }
        match &constraint.kind {
            ConstraintKind::NotNull(column) => self.column_mut(column).map(|column| column.nulls = Nulls::Refused),
            ConstraintKind::Unique(columns) => self.add_unique_key(constraint.name.clone(), columns, false),
            ConstraintKind::OfIndex { index, primary } => {
                let columns = self.take_plain_unique_index(index)?;
                self.add_unique_key(Some(constraint.name.as_ref().unwrap_or(index).clone()), &columns, *primary)
            }
            ConstraintKind::PrimaryKey(parts) => {
                let columns =
                    key_columns(parts).ok_or_else(|| error!(SYNTAX_ERROR, "a primary key is a list of columns"))?;
                self.add_unique_key(constraint.name.clone(), &columns, true)
            }
            ConstraintKind::Check { condition, not_valid } => {
                let condition = self.own(condition)?;
                let bound = RowBinder::new(&self.relation).condition(&condition, "CHECK")?;
                let only_column = bound.column_refs().into_iter().map(|column| column.name.clone()).exactly_one().ok();
                let name = constraint.name.clone().unwrap_or_else(|| self.choose_name(only_column.as_slice(), "check"));
                let check = Check { oid: self.new_oid(), name, condition, validated: !not_valid, comment: None };
                self.table().map(|table| table.checks.push(check))
            }
        }
    }

    /// Removes an index that a constraint can replace, and gives its columns.
    fn take_plain_unique_index(&mut self, name: &str) -> Result<Vec<String>> {
        let indexes = &mut self.table()?.indexes;
        let index = indexes.extract_if(.., |index| index.name == name).next().ok_or_else(|| undefined_index(name))?;
        if index.constraint.is_some() {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "index \"{name}\" is already associated with a constraint");
        }
        let columns: Option<_> = index.stored_terms().map(|term| term.expression.as_column()).collect();
        let refusal = || error!(WRONG_OBJECT_TYPE, "\"{name}\" is not a unique index of whole columns");
        columns.filter(|_| index.is_unique()).ok_or_else(refusal)
    }

    fn add_unique_key(&mut self, name: Option<String>, columns: &[String], primary: bool) -> Result<()> {
        if primary && self.relation.table()?.primary_key().is_some() {
            bail!(
                INVALID_TABLE_DEFINITION,
                "multiple primary keys for table \"{}\" are not allowed",
                self.relation.name
            );
        }
        if let Some(column) = columns.iter().find(|column| self.relation.column(column).is_none()) {
            bail!(UNDEFINED_COLUMN, "column \"{column}\" named in key does not exist");
        }
        if let Some(column) = columns.iter().duplicates().next() {
            bail!(DUPLICATE_COLUMN, "column \"{column}\" appears twice in a key");
        }
        let name = name
            .unwrap_or_else(|| if primary { self.choose_name(&[], "pkey") } else { self.choose_name(columns, "key") });
        let terms = self.terms(&columns.iter().map(|column| Expression::column(column)).collect::<Vec<_>>())?;
        if primary {
            columns
                .iter()
                .try_for_each(|column| self.column_mut(column).map(|column| column.nulls = Nulls::Refused))?;
            let table = self.table()?;
            if table.key.is_empty() {
                table.key = terms.iter().cloned().map(KeyPart::Plain).collect();
            }
        }
        let orders = vec![IndexOrder::default(); terms.len()];
        let origin = IndexOrigin::Postgres { method: "btree".to_owned(), orders, include: Vec::new(), predicate: None };
        let constraint = Some(KeyConstraint { oid: self.new_oid(), primary, comment: None });
        self.push_index(Index { constraint, ..self.new_index(name, terms, IndexKind::Unique, origin) })
    }
}

/// `None` unless the key is a list of columns.
fn key_columns(parts: &[syntax::KeyPart]) -> Option<Vec<String>> {
    let column =
        |part: &syntax::KeyPart| if let syntax::KeyPart::Plain(column) = part { column.as_column() } else { None };
    parts.iter().map(column).collect::<Option<Vec<_>>>().filter(|columns| !columns.is_empty())
}

/// Leaves out each `UNIQUE` that repeats the primary key or an earlier one. A key without a name takes that of its repeat.
pub(super) fn without_repeated_keys(mut constraints: Vec<Constraint>) -> Vec<Constraint> {
    let mut places = HashMap::new();
    for (place, constraint) in constraints.iter().enumerate() {
        if let ConstraintKind::PrimaryKey(parts) = &constraint.kind {
            places.extend(key_columns(parts).map(|columns| (columns, place)));
        }
    }
    let mut is_kept = vec![true; constraints.len()];
    for (place, is_kept) in is_kept.iter_mut().enumerate() {
        let ConstraintKind::Unique(columns) = &constraints[place].kind else { continue };
        let first = *places.entry(columns.clone()).or_insert(place);
        *is_kept = first == place;
        if constraints[first].name.is_none() {
            constraints[first].name = constraints[place].name.clone();
        }
    }
    constraints.into_iter().zip(is_kept).filter_map(|(constraint, is_kept)| is_kept.then_some(constraint)).collect()
}

fn is_text_array(ty: &Type) -> bool {
    matches!(ty, Type::Array(element) if element.is_string())
}

pub(super) fn undefined_index(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "index \"{name}\" does not exist")
}

pub(super) fn duplicate_index(name: &str, is_in_schema: bool) -> Error {
    if is_in_schema {
        super::duplicate_relation(name)
    } else {
        error!(DUPLICATE_OBJECT, "index \"{name}\" already exists")
    }
}

/// What an element adds to the name that PostgreSQL would choose for its index.
pub(super) fn label(expression: &Expression) -> Result<String> {
    let function = || Ok(call(expression.tree()?).map_or("expr".to_owned(), |(name, _)| name));
    expression.as_column().map_or_else(function, Ok)
}

/// A bare word, a string or a call, as its folded name and its arguments.
fn call(expr: &ast::Expr) -> Option<(String, Vec<&ast::Expr>)> {
    let (name, arguments) = match expr {
        ast::Expr::Identifier(name) => (name.value.clone(), Vec::new()),
        ast::Expr::Value(value) => (value.clone().into_string()?, Vec::new()),
        ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
            let arguments = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
                _ => None,
            });
            (name.to_string(), arguments.collect::<Option<_>>()?)
        }
        _ => return None,
    };
    Some((name.to_ascii_lowercase(), arguments))
}

fn number<T: std::str::FromStr>(expr: &ast::Expr) -> Option<T> {
    expr.to_string().parse().ok()
}

fn count_up_to(max: usize, expr: &ast::Expr) -> Option<usize> {
    number(expr).filter(|count| (1..=max).contains(count))
}

fn skip_index_kind(method: &Expression) -> Result<IndexKind> {
    let (name, arguments) = call(method.tree()?).unwrap_or_default();
    let token_filter = |bytes, hashes, seed| {
        Some((count_up_to(FILTER_BYTES_MAX, bytes)?, count_up_to(HASHES_MAX, hashes)?, number(seed)?))
    };
    let kind = || match (name.as_str(), arguments.as_slice()) {
        ("minmax", []) => Some(IndexKind::MinMax),
        ("set", [values_max]) => Some(IndexKind::Set { values_max: number(values_max)? }),
        ("bloom_filter", []) => Some(IndexKind::BloomFilter { false_positive_rate: FALSE_POSITIVE_RATE }),
        ("bloom_filter", [rate]) => Some(IndexKind::BloomFilter {
            false_positive_rate: number(rate).filter(|rate| 0.0 < *rate && *rate < 1.0)?,
        }),
        ("tokenbf_v1", [bytes, hashes, seed]) => token_filter(bytes, hashes, seed)
            .map(|(bytes, hashes, seed)| IndexKind::TokenBloomFilter { bytes, hashes, seed }),
        ("ngrambf_v1", [n, bytes, hashes, seed]) => {
            let (n, (bytes, hashes, seed)) = (count_up_to(NGRAM_LENGTH_MAX, n)?, token_filter(bytes, hashes, seed)?);
            Some(IndexKind::NgramBloomFilter { n, bytes, hashes, seed })
        }
        ("text", []) => Some(IndexKind::Text(Tokenizer::default())),
        ("text", [ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right }]) if call(left)?.0 == "tokenizer" => {
            tokenizer(right).map(IndexKind::Text)
        }
        _ => None,
    };
    kind().ok_or_else(|| {
        error!(INVALID_OBJECT_DEFINITION, "unknown index type, or wrong arguments: {method}").with_hint(
            "The types are minmax, set(values), bloom_filter[(rate)], tokenbf_v1(bytes, hashes, seed), \
             ngrambf_v1(n, bytes, hashes, seed) and text(tokenizer = splitByNonAlpha | splitByString[([...])] | ngrams[(n)] | array). \
             In place of a preprocessor, index an expression such as lower(text).",
        )
    })
}

/// The tokenizer that a `text` index names, as the token functions take it. `None` for their default.
pub(crate) fn tokenizer_name(index: &Index) -> Option<String> {
    let IndexOrigin::Skip { method } = &index.origin else { return None };
    let IndexKind::Text(tokenizer) = skip_index_kind(method).ok()? else { return None };
    Some(match tokenizer {
        Tokenizer::SplitByNonAlpha => return None,
        Tokenizer::SplitByString(separators) => {
            format!(
                "splitByString([{}])",
                separators.iter().map(|separator| syntax::quote_literal(separator)).join(", ")
            )
        }
        Tokenizer::Ngrams(length) => format!("ngrams({length})"),
        Tokenizer::Array => "array".to_owned(),
    })
}

fn tokenizer(expr: &ast::Expr) -> Option<Tokenizer> {
    let (name, arguments) = call(expr)?;
    Some(match (name.as_str(), arguments.as_slice()) {
        ("splitbynonalpha", []) => Tokenizer::SplitByNonAlpha,
        ("splitbystring", []) => Tokenizer::SplitByString(vec![" ".to_owned()]),
        ("splitbystring", [ast::Expr::Array(separators)]) if !separators.elem.is_empty() => {
            let text =
                |expr: &ast::Expr| if let ast::Expr::Value(value) = expr { value.clone().into_string() } else { None };
            Tokenizer::SplitByString(
                separators.elem.iter().map(|expr| text(expr).filter(|text| !text.is_empty())).collect::<Option<_>>()?,
            )
        }
        ("ngrams", []) => Tokenizer::Ngrams(DEFAULT_NGRAM_LENGTH),
        ("ngrams", [length]) => Tokenizer::Ngrams(count_up_to(NGRAM_LENGTH_MAX, length)?),
        ("array", []) => Tokenizer::Array,
        _ => return None,
    })
}
