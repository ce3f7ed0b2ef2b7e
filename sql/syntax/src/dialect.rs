//! sqlparser's PostgreSQL dialect, with its precedence corrected and ClickHouse's expressions and types added.

use std::any::TypeId;

use sqlparser::ast::{
    ArrayElemTypeDef, CastKind, DataType, Expr, Ident, LambdaFunction, LambdaFunctionParameter, LambdaSyntax,
    MapBracketKind, ObjectName, OneOrManyWithParens, StructField, UnaryOperator,
};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::depth::check_depth;
use crate::lexer::tokenize;
use crate::names::is_reserved;
use crate::respell::is_word;

type Parsed<T> = Result<T, ParserError>;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

/// ClickHouse's types that take no other type as an argument. Their case tells them from PostgreSQL's.
const CLICKHOUSE_TYPES: &[&str] = &[
    "Bool",
    "Date",
    "Date32",
    "DateTime",
    "DateTime64",
    "Decimal",
    "Decimal32",
    "Decimal64",
    "Decimal128",
    "Decimal256",
    "FixedString",
    "Float32",
    "Float64",
    "IPv4",
    "IPv6",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Int128",
    "Int256",
    "JSON",
    "String",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "UInt128",
    "UInt256",
    "UUID",
];

/// `respell` puts this between `(row)` and `.*`, where it ends the expression before sqlparser can refuse the star.
const END_OF_ROW: Token = Token::Char('\\');

#[derive(Debug)]
pub(crate) struct TwoDialects;

macro_rules! as_postgres {
    ($($flag:ident)*) => { $(fn $flag(&self) -> bool { POSTGRES.$flag() })* };
}

macro_rules! also {
    ($($flag:ident)*) => { $(fn $flag(&self) -> bool { true })* };
}

impl Dialect for TwoDialects {
    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        POSTGRES.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        POSTGRES.is_identifier_part(character)
    }

    as_postgres! {
        allow_extract_custom allow_extract_single_quotes supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_comma_separated_trim supports_comparison_in_between_low_bound
        supports_cte_materialization supports_empty_projections supports_filter_during_aggregation
        supports_group_by_expr supports_insert_table_alias supports_interval_options
        supports_left_associative_joins_without_parens supports_named_fn_args_with_assignment_operator
        supports_named_fn_args_with_colon_operator supports_named_fn_args_with_expr_name supports_notnull_operator
        supports_order_by_using_operator supports_select_wildcard_with_alias supports_table_inheritance_markers
    }

    also! {
        supports_array_join_syntax supports_dictionary_syntax supports_global_in supports_group_by_with_modifier
        supports_insert_format supports_limit_by supports_prewhere supports_select_wildcard_except supports_select_expr_star supports_settings supports_tuple_element_access
        supports_with_fill
    }

    fn supports_string_literal_column_alias(&self, _explicit: bool) -> bool {
        false
    }

    fn supports_string_literal_table_alias(&self, _explicit: bool) -> bool {
        false
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::CAST | Keyword::NOT)
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        // These begin what may follow a select list that has no FROM.
        !matches!(keyword, Keyword::FOR | Keyword::ON | Keyword::SETTINGS | Keyword::WINDOW)
            && POSTGRES.is_column_alias(keyword, parser)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        *keyword == Keyword::NoKeyword
            || (POSTGRES.is_table_alias(keyword, parser) && !is_reserved(&parser.get_current_token().to_string()))
    }

    fn is_custom_type_typed_string(&self, first_keyword: Keyword, qualified: bool) -> bool {
        POSTGRES.is_custom_type_typed_string(first_keyword, qualified)
    }

    fn is_interval_qualifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::QUARTER | Keyword::WEEK | Keyword::MILLISECOND | Keyword::MICROSECOND)
            || POSTGRES.is_interval_qualifier(keyword)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        match &parser.peek_token_ref().token {
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            token if *token == END_OF_ROW => Some(Ok(self.prec_value(Precedence::DoubleColon))),
            // After a default, `NOT NULL` is a constraint.
            token if is_word(token, "not") && is_word(ahead(parser, 1), "null") => Some(Ok(self.prec_unknown())),
            _ => POSTGRES.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        let word = match ahead(parser, 0) {
            // sqlparser would first try each of these as a type, and pay for the error.
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {
                return Some(parser.parse_value().map(Expr::Value));
            }
            Token::Minus | Token::Plus => return Some(signed(parser)),
            Token::LParen if begins_lambda(parser) => return Some(lambda(parser)),
            _ if begins_bare_query(parser) => return Some(parser.parse_query().map(Expr::Subquery)),
            Token::Word(word) => word,
            _ => return None,
        };
        let next = ahead(parser, 1);
        match (word.keyword, next) {
            (_, Token::Arrow) if begins_lambda(parser) => Some(lambda(parser)),
            (Keyword::CAST, Token::LParen) => Some(cast(parser)),
            (Keyword::VARIADIC, _) => Some(variadic(parser)),
            (_, Token::LParen) if has_parameters(parser) => Some(parametric_call(parser)),
            (Keyword::NoKeyword, Token::LParen | Token::Period | Token::SingleQuotedString(_)) => None,
            (Keyword::NoKeyword, _) => Some(parser.parse_identifier().map(Expr::Identifier)),
            (keyword, _) if begins_clause(keyword) => {
                Some(parser.expected_ref("an expression", parser.peek_token_ref()))
            }
            // In `date "Day"` the second word is an alias, not a date.
            (_, Token::Word(alias)) if alias.quote_style.is_some() && !is_reserved(&word.value) => {
                Some(parser.parse_identifier().map(Expr::Identifier))
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed<Expr>> {
        if parser.consume_token(&END_OF_ROW) {
            return Some(Ok(left.clone()));
        }
        let negated = is_word(ahead(parser, 0), "not");
        let skipped = usize::from(negated);
        let is_symmetric =
            is_word(ahead(parser, skipped), "between") && is_word(ahead(parser, skipped + 1), "symmetric");
        is_symmetric.then(|| {
            (0..skipped + 2).for_each(|_| parser.advance_token());
            symmetric_between(parser, left, negated, precedence)
        })
    }

    fn parse_data_type(&self, parser: &mut Parser) -> Option<Parsed<DataType>> {
        let Token::Word(word) = ahead(parser, 0) else { return None };
        let is_wrapper = *ahead(parser, 1) == Token::LParen
            && matches!(word.value.as_str(), "Nullable" | "LowCardinality" | "Array" | "Map" | "Tuple");
        let parsed = match word.quote_style {
            None if is_wrapper => wrapper_type(parser),
            None if CLICKHOUSE_TYPES.contains(&word.value.as_str()) => clickhouse_type(parser),
            _ => return None,
        };
        Some(parsed.and_then(|data_type| array_suffixes(parser, data_type)))
    }
}

/// The parser holds no white space, so this need not search.
fn ahead<'a>(parser: &'a Parser, count: usize) -> &'a Token {
    &parser.token_at(parser.index() + count).token
}

/// sqlparser would take these for column names, and so accept `SELECT 1 + FROM t` or blame the wrong token.
fn begins_clause(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(
        keyword,
        SELECT
            | FROM
            | WHERE
            | GROUP
            | HAVING
            | ORDER
            | LIMIT
            | OFFSET
            | UNION
            | INTERSECT
            | EXCEPT
            | AND
            | OR
            | AS
            | ON
            | WHEN
            | THEN
            | ELSE
            | END
            | INTO
            | RETURNING
    )
}

/// Whether the parenthesis just behind holds a query that sqlparser would take for an expression:
/// `(VALUES (1))` or `((SELECT 1) UNION (SELECT 2))`.
fn begins_bare_query(parser: &Parser) -> bool {
    if parser.index() == 0 || parser.get_current_token().token != Token::LParen {
        return false;
    }
    if *ahead(parser, 0) != Token::LParen {
        return is_word(ahead(parser, 0), "values") && *ahead(parser, 1) == Token::LParen;
    }
    let depth = (0..).take_while(|count| *ahead(parser, *count) == Token::LParen).count();
    if !["select", "with", "values"].iter().any(|word| is_word(ahead(parser, depth), word)) {
        return false;
    }
    let depths = (0..).scan(0, |depth, count| {
        *depth += i32::from(*ahead(parser, count) == Token::LParen) - i32::from(*ahead(parser, count) == Token::RParen);
        (*depth > 0 && *ahead(parser, count) != Token::EOF).then_some(())
    });
    let after = ahead(parser, depths.count() + 1);
    ["union", "intersect", "except", "order", "limit"].iter().any(|word| is_word(after, word))
}

/// A sign binds more tightly than `^` and `AT TIME ZONE`.
fn signed(parser: &mut Parser) -> Parsed<Expr> {
    let op = if parser.next_token().token == Token::Minus { UnaryOperator::Minus } else { UnaryOperator::Plus };
    let operand = parser.parse_subexpr(POSTGRES.prec_value(Precedence::AtTz))?;
    Ok(Expr::UnaryOp { op, expr: Box::new(operand) })
}

fn variadic(parser: &mut Parser) -> Parsed<Expr> {
    Ok(Expr::Prefixed { prefix: parser.parse_identifier()?, value: Box::new(parser.parse_expr()?) })
}

/// `CAST(x AS type)`, and ClickHouse's `CAST(x, 'type')`.
fn cast(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let expr = Box::new(parser.parse_expr()?);
    let data_type = if parser.consume_token(&Token::Comma) {
        let token = parser.peek_token();
        let parsed = type_from_text(&parser.parse_literal_string()?);
        parsed.map_or_else(|| parser.expected("a type", token), Ok)?
    } else {
        parser.expect_keyword_is(Keyword::AS)?;
        parser.parse_data_type()?
    };
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None })
}

fn type_from_text(text: &str) -> Option<DataType> {
    let lexemes = tokenize(text).ok()?;
    check_depth(&lexemes).ok()?;
    let tokens = lexemes.into_iter().map(|lexeme| lexeme.token).collect();
    let mut parser = Parser::new(&TwoDialects).with_tokens_with_locations(tokens);
    parser.parse_data_type().ok().filter(|_| *ahead(&parser, 0) == Token::EOF)
}

/// Whether a second argument list follows the first, as in `quantile(0.9)(x)`. Parameters are constants.
fn has_parameters(parser: &Parser) -> bool {
    let is_constant = |token: &Token| {
        matches!(
            token,
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Comma | Token::Minus
        )
    };
    let end = 2 + (2..).take_while(|count| is_constant(ahead(parser, *count))).count();
    end > 2 && *ahead(parser, end) == Token::RParen && *ahead(parser, end + 1) == Token::LParen
}

fn parametric_call(parser: &mut Parser) -> Parsed<Expr> {
    let name = ObjectName::from(parser.parse_identifier()?);
    match (parser.parse_function(name.clone())?, parser.parse_function(name)?) {
        (Expr::Function(first), Expr::Function(mut call)) => {
            call.parameters = first.args;
            Ok(Expr::Function(call))
        }
        _ => parser.expected_ref("arguments", parser.peek_token_ref()),
    }
}

/// `->` is PostgreSQL's JSON operator, except at the start of the arguments of ClickHouse's `arrayMap` and its kin.
fn begins_lambda(parser: &Parser) -> bool {
    let behind = |count: usize| parser.index().checked_sub(count).map(|index| &parser.token_at(index).token);
    let (Some(Token::Word(function)), Some(Token::LParen)) = (behind(2), behind(1)) else { return false };
    let name = function.value.to_ascii_lowercase();
    if !name
        .strip_prefix("array")
        .or(name.strip_prefix("map"))
        .is_some_and(|rest| !rest.is_empty() && !rest.contains('_'))
    {
        return false;
    }
    let names = (1..).take_while(|count| matches!(ahead(parser, *count), Token::Word(_) | Token::Comma)).count();
    *ahead(parser, 1) == Token::Arrow
        || (*ahead(parser, names + 1) == Token::RParen && *ahead(parser, names + 2) == Token::Arrow)
}

fn lambda(parser: &mut Parser) -> Parsed<Expr> {
    let parameter =
        |parser: &mut Parser| Ok(LambdaFunctionParameter { name: parser.parse_identifier()?, data_type: None });
    let params = match ahead(parser, 0) {
        Token::LParen => {
            OneOrManyWithParens::Many(parser.parse_parenthesized(|parser| parser.parse_comma_separated(parameter))?)
        }
        _ => OneOrManyWithParens::One(parameter(parser)?),
    };
    parser.expect_token(&Token::Arrow)?;
    Ok(Expr::Lambda(LambdaFunction { params, body: Box::new(parser.parse_expr()?), syntax: LambdaSyntax::Arrow }))
}

/// sqlparser's BETWEEN has no `SYMMETRIC`, so the binder takes it as a prefix of the first bound.
fn symmetric_between(parser: &mut Parser, value: &Expr, negated: bool, precedence: u8) -> Parsed<Expr> {
    let first = Box::new(parser.parse_subexpr(precedence)?);
    parser.expect_keyword_is(Keyword::AND)?;
    let high = Box::new(parser.parse_subexpr(precedence)?);
    // Each link of a chain would copy all before it. PostgreSQL has no such chains either.
    if parser.get_next_precedence()? == precedence {
        return parser.expected_ref("the end of BETWEEN", parser.peek_token_ref());
    }
    let low = Box::new(Expr::Prefixed { prefix: Ident::new("SYMMETRIC"), value: first });
    Ok(Expr::Between { expr: Box::new(value.clone()), negated, low, high })
}

/// Keeps the spelling, which sqlparser's own variants would lose.
fn clickhouse_type(parser: &mut Parser) -> Parsed<DataType> {
    let name = ObjectName::from(parser.parse_identifier()?);
    // The limits of ClickHouse's `JSON(max_dynamic_paths = 100)` only tune its storage.
    let is_limit = |token: &Token| matches!(token, Token::Word(word) if word.value.starts_with("max_dynamic_"));
    if *ahead(parser, 0) == Token::LParen && is_limit(ahead(parser, 1)) {
        parser.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_expr))?;
    }
    Ok(DataType::Custom(name, parser.parse_optional_type_modifiers()?.unwrap_or_default()))
}

fn wrapper_type(parser: &mut Parser) -> Parsed<DataType> {
    let wrapper = parser.parse_identifier()?;
    parser.parse_parenthesized(|parser| {
        if wrapper.value == "Tuple" {
            return Ok(DataType::Tuple(parser.parse_comma_separated(tuple_field)?));
        }
        let inner = Box::new(parser.parse_data_type()?);
        Ok(match wrapper.value.as_str() {
            "Nullable" => DataType::Nullable(inner),
            "LowCardinality" => DataType::LowCardinality(inner),
            "Array" => DataType::Array(ArrayElemTypeDef::Parenthesis(inner)),
            _ => {
                parser.expect_token(&Token::Comma)?;
                DataType::Map(inner, Box::new(parser.parse_data_type()?), MapBracketKind::Parentheses)
            }
        })
    })
}

fn tuple_field(parser: &mut Parser) -> Parsed<StructField> {
    let is_named = matches!(ahead(parser, 1), Token::Word(_));
    let field_name: Option<Ident> = is_named.then(|| parser.parse_identifier()).transpose()?;
    Ok(StructField { field_name, field_type: parser.parse_data_type()?, options: None })
}

fn array_suffixes(parser: &mut Parser, mut data_type: DataType) -> Parsed<DataType> {
    while parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
        data_type = DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(data_type), None));
    }
    Ok(data_type)
}
