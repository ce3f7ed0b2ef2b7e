//! A cursor over one statement's tokens, shared with sqlparser's parser.

use std::ops::Range;
use std::sync::Arc;

use drumlin_types::{Error, Result, error};
use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token};

use super::unsupported::unsupported_form;
use crate::depth::{NESTING_MAX, check_depth, nested_too_deeply};
use crate::dialect::TwoDialects;
use crate::lexer::{Lexeme, position};
use crate::names::is_reserved;
use crate::respell::{is_word, respell};
use crate::{Expression, Name, Options, QueryText, fold};

pub(super) struct Reader {
    pub source: Arc<str>,
    /// The `SETTINGS` clause of the query that was read last.
    pub settings: Options,
    parser: Parser<'static>,
    /// The bytes of each token, then those of the semicolon, if there is one.
    bytes: Vec<Range<usize>>,
}

impl Reader {
    pub fn new(source: &Arc<str>, statement: Vec<Lexeme>, semicolon: Option<Lexeme>) -> Result<Self> {
        check_depth(&statement)?;
        let (tokens, mut bytes): (Vec<_>, Vec<_>) =
            respell(statement)?.into_iter().map(|lexeme| (lexeme.token, lexeme.bytes)).unzip();
        bytes.extend(semicolon.map(|semicolon| semicolon.bytes));
        let parser = Parser::new(&TwoDialects).with_recursion_limit(NESTING_MAX).with_tokens_with_locations(tokens);
        Ok(Self { source: source.clone(), settings: Options::new(), parser, bytes })
    }

    /// Reads something that must use up the tokens.
    pub fn read_all<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = read(&mut self)?;
        if self.is_at_end() { Ok(value) } else { Err(self.unexpected()) }
    }

    pub fn is_at_end(&self) -> bool {
        *self.token(0) == Token::EOF
    }

    pub fn token(&self, ahead: usize) -> &Token {
        &self.parser.token_at(self.mark() + ahead).token
    }

    /// The number of the next token.
    pub fn mark(&self) -> usize {
        self.parser.index()
    }

    pub fn go_back_to(&mut self, mark: usize) {
        while self.mark() > mark {
            self.parser.prev_token();
        }
    }

    pub fn bytes_since(&self, mark: usize) -> Range<usize> {
        match self.bytes.get(mark..self.mark().min(self.bytes.len())) {
            Some([first, .., last]) => first.start..last.end,
            Some([only]) => only.clone(),
            _ => 0..0,
        }
    }

    pub fn text_since(&self, mark: usize) -> &str {
        &self.source[self.bytes_since(mark)]
    }

    /// The error for a token that cannot stand where it does. Placing it takes a pass over the text.
    pub fn syntax_error(&self, token: usize) -> Error {
        if let Some(form) = unsupported_form(&self.parser, token) {
            return error!(FEATURE_NOT_SUPPORTED, "{form} is not supported").with_position(self.position(token));
        }
        match self.bytes.get(token) {
            Some(bytes) => error!(SYNTAX_ERROR, "syntax error at or near \"{}\"", &self.source[bytes.clone()]),
            None => error!(SYNTAX_ERROR, "syntax error at end of input"),
        }
        .with_position(self.position(token))
    }

    fn position(&self, token: usize) -> usize {
        position(&self.source, self.bytes.get(token).map_or(self.source.len(), |bytes| bytes.start))
    }

    /// The error for a next token that cannot stand here.
    pub fn unexpected(&self) -> Error {
        self.syntax_error(self.mark())
    }

    pub fn unsupported(&self, feature: &str) -> Error {
        error!(FEATURE_NOT_SUPPORTED, "{feature} is not supported").with_position(self.position(self.mark()))
    }

    /// Fails if one of these clauses comes next.
    pub fn refuse_any(&self, clauses: &[&str]) -> Result<()> {
        clauses.iter().find(|clause| self.peek(clause)).map_or(Ok(()), |clause| Err(self.unsupported(clause)))
    }

    /// Hands the tokens to sqlparser, and words its errors as PostgreSQL does.
    pub fn sqlparser<T>(&mut self, parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        parse(&mut self.parser).map_err(|error| self.translate(&error))
    }

    fn translate(&self, error: &ParserError) -> Error {
        let ParserError::ParserError(message) = error else {
            return nested_too_deeply();
        };
        // The place is known only from the end of the message, and is missing for the end of the tokens.
        let location = message.rsplit_once(" at Line: ").and_then(|(_, place)| place.split_once(", Column: "));
        let location =
            location.and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
        let is_culprit = |index: &usize| {
            let token = self.parser.token_at(*index);
            Some(token.span.start) == location || token.token == Token::EOF
        };
        self.syntax_error((0..self.bytes.len()).find(is_culprit).unwrap_or(self.bytes.len()))
    }

    /// Whether the words of `phrase` come next, after `ahead` other tokens.
    pub fn peek_at(&self, ahead: usize, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(index, word)| is_word(self.token(ahead + index), word))
    }

    pub fn peek(&self, phrase: &str) -> bool {
        self.peek_at(0, phrase)
    }

    pub fn peek_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.peek(phrase))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let is_next = self.peek(phrase);
        if is_next {
            phrase.split(' ').for_each(|_| self.parser.advance_token());
        }
        is_next
    }

    /// Takes the first of `phrases` that comes next.
    pub fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase.split(' ').try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.unexpected()) })
    }

    pub fn expect_any(&mut self, phrases: &[&'static str]) -> Result<&'static str> {
        self.eat_any(phrases).ok_or_else(|| self.unexpected())
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Reads what follows `phrase`, if that comes next.
    pub fn after<T>(&mut self, phrase: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| read(self)).transpose()
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(&Token::LParen)?;
        let value = read(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(value)
    }

    pub fn parenthesized_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|reader| reader.list(item))
    }

    /// A list in parentheses, which may be empty or missing.
    pub fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.token(0) != Token::LParen || self.parser.consume_tokens(&[Token::LParen, Token::RParen]) {
            return Ok(Vec::new());
        }
        self.parenthesized_list(item)
    }

    /// A folded word, reserved or not.
    pub fn label(&mut self) -> Result<String> {
        match self.token(0) {
            Token::Word(_) => self.sqlparser(Parser::parse_identifier).map(|ident| fold(&ident)),
            _ => Err(self.unexpected()),
        }
    }

    pub fn identifier(&mut self) -> Result<String> {
        match self.token(0) {
            Token::Word(word) if word.quote_style.is_none() && is_reserved(&word.value) => Err(self.unexpected()),
            _ => self.label(),
        }
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut name = vec![self.identifier()?];
        while self.eat_token(&Token::Period) {
            name.push(self.label()?);
        }
        Ok(name)
    }

    /// No table inherits, so `ONLY t` and `t *` both mean `t`.
    pub fn table_name(&mut self) -> Result<Name> {
        self.eat("ONLY");
        let name = self.name()?;
        self.eat_token(&Token::Mul);
        Ok(name)
    }

    pub fn string(&mut self) -> Result<String> {
        match self.token(0) {
            Token::SingleQuotedString(_) => self.sqlparser(Parser::parse_literal_string),
            _ => Err(self.unexpected()),
        }
    }

    /// A number with its sign, as text.
    fn number(&mut self) -> Result<String> {
        let sign = if !self.eat_token(&Token::Plus) && self.eat_token(&Token::Minus) { "-" } else { "" };
        let Token::Number(digits, _) = self.token(0) else { return Err(self.unexpected()) };
        let number = format!("{sign}{digits}");
        self.parser.advance_token();
        Ok(number)
    }

    pub fn is_at_number(&self) -> bool {
        matches!(self.token(0), Token::Number(..) | Token::Minus | Token::Plus)
    }

    pub fn integer(&mut self) -> Result<i64> {
        let number = self.number()?;
        number
            .parse()
            .map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{number}\" is out of range for type bigint"))
    }

    /// The value of a setting or an option: a string, a number or a folded word.
    pub fn value(&mut self) -> Result<String> {
        match self.token(0) {
            Token::SingleQuotedString(_) => self.string(),
            Token::Word(_) => self.label(),
            _ => self.number(),
        }
    }

    /// `name = value`. A name alone is true.
    pub fn option(&mut self) -> Result<(String, String)> {
        let name = self.setting_name()?;
        Ok((name, if self.eat_token(&Token::Eq) { self.value()? } else { "true".to_owned() }))
    }

    pub fn options(&mut self) -> Result<Options> {
        self.list(Self::option)
    }

    /// Settings' names ignore case, even in quotes.
    pub fn setting_name(&mut self) -> Result<String> {
        let mut name = self.label()?;
        while self.eat_token(&Token::Period) {
            name = format!("{name}.{}", self.label()?);
        }
        Ok(name.to_ascii_lowercase())
    }

    pub fn data_type(&mut self) -> Result<ast::DataType> {
        self.sqlparser(Parser::parse_data_type)
    }

    pub fn expr(&mut self) -> Result<ast::Expr> {
        self.sqlparser(Parser::parse_expr)
    }

    pub fn query(&mut self) -> Result<ast::Query> {
        self.sqlparser(Parser::parse_query).map(|query| *query)
    }

    pub fn expression(&mut self) -> Result<Expression> {
        let start = self.mark();
        self.expr()?;
        Ok(Expression::new(self.text_since(start)))
    }

    pub fn query_text(&mut self) -> Result<QueryText> {
        let start = self.mark();
        self.query()?;
        Ok(QueryText::new(self.text_since(start)))
    }
}
