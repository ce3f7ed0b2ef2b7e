//! Cuts text into tokens by PostgreSQL's rules.
//!
//! sqlparser's own tokenizer reads `a<>-1` and `x%-2` as unknown operators, lacks continued strings and `U&"..."`,
//! and takes what follows `COPY ... FROM STDIN;` for data.

use std::ops::Range;

use drumlin_types::{Error, Result, error, into_utf8};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

/// About what a token takes by the time that its statement is parsed and bound.
const BYTES_PER_TOKEN: usize = 400;
const TOKENS_PER_MEMORY_CHECK: usize = 1 << 14;

/// A token and its bytes in the text. White space and comments make none.
#[derive(Clone, Debug)]
pub(crate) struct Lexeme {
    pub token: TokenWithSpan,
    pub bytes: Range<usize>,
}

pub(crate) fn tokenize(text: &str) -> Result<Vec<Lexeme>> {
    let mut lexer =
        Lexer { text, at: 0, start: 0, signs_end: 0, located: 0, location: Location::new(1, 1), lexemes: Vec::new() };
    while lexer.skip_blanks()? {
        let token = lexer.token()?;
        let span = Span::new(lexer.locate(lexer.start), lexer.locate(lexer.at));
        lexer.lexemes.push(Lexeme { token: TokenWithSpan::new(token, span), bytes: lexer.start..lexer.at });
        if lexer.lexemes.len().is_multiple_of(TOKENS_PER_MEMORY_CHECK) {
            drumlin_types::require_memory(lexer.lexemes.len() * BYTES_PER_TOKEN)?;
        }
    }
    Ok(lexer.lexemes)
}

/// The position of a byte as errors give it: in characters, from 1.
pub(crate) fn position(text: &str, byte: usize) -> usize {
    text.get(..byte).map_or(0, |before| before.chars().count()) + 1
}

/// The location that follows a character.
pub(crate) fn advance(Location { line, column }: Location, character: char) -> Location {
    if character == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) }
}

struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// Where the current token began.
    start: usize,
    /// The end of the signs that the last long operator left over, each of which is a token.
    signs_end: usize,
    /// The byte that `location` describes.
    located: usize,
    location: Location,
    lexemes: Vec<Lexeme>,
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn continues_word(byte: u8) -> bool {
    starts_word(byte) || byte.is_ascii_digit() || byte == b'$'
}

fn is_blank(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn is_operator_byte(byte: u8) -> bool {
    b"+-*/<>=~!@#%^&|?".contains(&byte)
}

impl<'a> Lexer<'a> {
    fn peek(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take_while(|byte| accept(*byte)).count();
        self.at += length;
        &rest[..length]
    }

    fn locate(&mut self, byte: usize) -> Location {
        self.location = self.text[self.located..byte].chars().fold(self.location, advance);
        self.located = byte;
        self.location
    }

    fn error(&self, problem: &str) -> Error {
        error!(SYNTAX_ERROR, "{problem}").with_position(position(self.text, self.start))
    }

    /// Moves to the next token, and says whether there is one.
    fn skip_blanks(&mut self) -> Result<bool> {
        loop {
            self.take_while(is_blank);
            self.start = self.at;
            match (self.peek(0), self.peek(1)) {
                (b'-', b'-') => drop(self.take_while(|byte| byte != b'\n' && byte != b'\r')),
                (b'/', b'*') => self.skip_comment()?,
                _ => return Ok(self.at < self.text.len()),
            }
        }
    }

    fn skip_comment(&mut self) -> Result<()> {
        let mut depth = 0usize;
        while self.at < self.text.len() {
            match (self.peek(0), self.peek(1)) {
                (b'/', b'*') => (depth, self.at) = (depth + 1, self.at + 2),
                (b'*', b'/') => (depth, self.at) = (depth - 1, self.at + 2),
                _ => self.at += 1,
            }
            if depth == 0 {
                return Ok(());
            }
        }
        Err(self.error("unterminated /* comment"))
    }

    fn token(&mut self) -> Result<Token> {
        let (token, length) = match (self.peek(0).to_ascii_lowercase(), self.peek(1), self.peek(2)) {
            (b'\'', ..) => return self.string(0, false).map(Token::SingleQuotedString),
            (b'n', b'\'', _) => return self.string(1, false).map(Token::NationalStringLiteral),
            (b'e', b'\'', _) => return self.string(1, true).map(Token::SingleQuotedString),
            (b'b', b'\'', _) => return self.string(1, false).map(Token::SingleQuotedByteStringLiteral),
            (b'x', b'\'', _) => return self.string(1, false).map(Token::HexStringLiteral),
            (b'u', b'&', b'\'') => {
                let raw = self.string(2, false)?;
                return self.unescape_unicode(&raw).map(Token::SingleQuotedString);
            }
            (b'u', b'&', b'"') => {
                let raw = self.quoted_name(2)?;
                return Ok(Token::make_word(&self.unescape_unicode(&raw)?, Some('"')));
            }
            (b'"' | b'`', ..) => return Ok(Token::make_word(&self.quoted_name(0)?, Some('"'))),
            (b'$', next, _) if next.is_ascii_digit() => return self.parameter(),
            (b'$', ..) => return self.dollar_string().map(Token::SingleQuotedString),
            (b'0'..=b'9', ..) => return self.number(),
            (b'.', b'0'..=b'9', _) if !self.follows_value() => return self.number(),
            (byte, ..) if starts_word(byte) => return Ok(Token::make_word(self.take_while(continues_word), None)),
            (byte, ..) if is_operator_byte(byte) => return Ok(self.operator()),
            (b':', b':', _) => (Token::DoubleColon, 2),
            (b':', b'=', _) => (Token::Assignment, 2),
            (b':', ..) => (Token::Colon, 1),
            (b'.', ..) => (Token::Period, 1),
            (b',', ..) => (Token::Comma, 1),
            (b';', ..) => (Token::SemiColon, 1),
            (b'(', ..) => (Token::LParen, 1),
            (b')', ..) => (Token::RParen, 1),
            (b'[', ..) => (Token::LBracket, 1),
            (b']', ..) => (Token::RBracket, 1),
            (b'{', ..) => (Token::LBrace, 1),
            (b'}', ..) => (Token::RBrace, 1),
            (byte, ..) => (Token::Char(byte.into()), 1),
        };
        self.at += length;
        Ok(token)
    }

    /// Whether the token here touches a name or a closing bracket, as the dot of ClickHouse's `pair.1` does.
    fn follows_value(&self) -> bool {
        self.lexemes.last().is_some_and(|last| {
            last.bytes.end == self.at && matches!(last.token.token, Token::Word(_) | Token::RParen | Token::RBracket)
        })
    }

    fn operator(&mut self) -> Token {
        let rest = self.rest();
        let mut length = 1;
        while self.at >= self.signs_end
            && is_operator_byte(self.peek(length))
            && !rest[length..].starts_with("--")
            && !rest[length..].starts_with("/*")
        {
            length += 1;
        }
        let mut symbol = &rest[..length];
        // A sign ends an operator only if the operator is no combination of the standard's.
        if !symbol.contains(['~', '!', '@', '#', '%', '^', '&', '|', '?']) {
            self.signs_end = self.signs_end.max(self.at + length);
            symbol = &symbol[..symbol.trim_end_matches(['+', '-']).len().max(1)];
        }
        self.at += symbol.len();
        operator_token(symbol)
    }

    fn parameter(&mut self) -> Result<Token> {
        self.at += 1;
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        if starts_word(self.peek(0)) {
            return Err(self.error("trailing junk after parameter"));
        }
        Ok(Token::Placeholder(format!("${digits}")))
    }

    /// Appends digits, skipping single underscores between them.
    fn digits(&mut self, radix: u32, number: &mut String) {
        let is_digit = |byte: u8| char::from(byte).is_digit(radix);
        number.push_str(self.take_while(is_digit));
        while self.peek(0) == b'_' && is_digit(self.peek(1)) {
            self.at += 1;
            number.push_str(self.take_while(is_digit));
        }
    }

    fn number(&mut self) -> Result<Token> {
        let mut number = String::new();
        let radix = match (self.peek(0), self.peek(1).to_ascii_lowercase()) {
            (b'0', b'x') => 16,
            (b'0', b'o') => 8,
            (b'0', b'b') => 2,
            _ => 10,
        };
        if radix == 10 {
            self.decimal(&mut number);
        } else {
            self.at += 2;
            self.digits(radix, &mut number);
            number = u128::from_str_radix(&number, radix).map_err(|_| self.error("invalid integer"))?.to_string();
        }
        if starts_word(self.peek(0)) {
            return Err(self.error("trailing junk after numeric literal"));
        }
        Ok(Token::Number(number, false))
    }

    fn decimal(&mut self, number: &mut String) {
        self.digits(10, number);
        if self.peek(0) == b'.' {
            self.at += 1;
            number.push('.');
            if self.peek(0).is_ascii_digit() {
                self.digits(10, number);
            }
        }
        let marker = 1 + usize::from(matches!(self.peek(1), b'+' | b'-'));
        if self.peek(0).eq_ignore_ascii_case(&b'e') && self.peek(marker).is_ascii_digit() {
            number.push_str(&self.rest()[..marker]);
            self.at += marker;
            self.digits(10, number);
        }
    }

    fn quoted_name(&mut self, prefix: usize) -> Result<String> {
        let quote = self.peek(prefix);
        self.at += prefix + 1;
        let mut name = String::new();
        loop {
            name.push_str(self.take_while(|byte| byte != quote));
            match (self.peek(0) == quote, self.peek(1) == quote) {
                (false, _) => return Err(self.error("unterminated quoted identifier")),
                (true, true) => name.push(quote.into()),
                (true, false) => break,
            }
            self.at += 2;
        }
        self.at += 1;
        if name.is_empty() { Err(self.error("zero-length delimited identifier")) } else { Ok(name) }
    }

    fn string(&mut self, prefix: usize, has_escapes: bool) -> Result<String> {
        self.at += prefix + 1;
        let mut bytes = Vec::new();
        loop {
            // An escape may leave us inside a character, so this goes by bytes.
            let rest = &self.text.as_bytes()[self.at.min(self.text.len())..];
            let end = rest.iter().position(|byte| *byte == b'\'' || (has_escapes && *byte == b'\\'));
            let end = end.ok_or_else(|| self.error("unterminated quoted string"))?;
            bytes.extend_from_slice(&rest[..end]);
            self.at += end + 1;
            if rest[end] == b'\\' {
                self.escape(&mut bytes)?;
            } else if self.peek(0) == b'\'' {
                bytes.push(b'\'');
                self.at += 1;
            } else if !self.continues_string() {
                break;
            }
        }
        into_utf8(bytes)
    }

    /// Two strings with a line break between them are one. If so, moves into the second.
    fn continues_string(&mut self) -> bool {
        let end = self.at;
        let mut has_line_break = self.take_while(is_blank).contains(['\n', '\r']);
        while self.rest().starts_with("--") {
            self.take_while(|byte| byte != b'\n' && byte != b'\r');
            has_line_break = !self.take_while(is_blank).is_empty();
        }
        let continues = has_line_break && self.peek(0) == b'\'';
        self.at = if continues { self.at + 1 } else { end };
        continues
    }

    /// Reads up to `count_max` digits: their value and how many there were.
    fn escape_digits(&mut self, radix: u32, count_max: usize) -> (u32, usize) {
        let digits = (0..count_max).map_while(|ahead| char::from(self.peek(ahead)).to_digit(radix));
        let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
        self.at += count;
        (value, count)
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let letter = self.peek(0);
        if matches!(letter, b'0'..=b'7') {
            bytes.push(self.escape_digits(8, 3).0 as u8);
            return Ok(());
        }
        self.at += 1;
        match letter {
            b'b' => bytes.push(0x08),
            b'f' => bytes.push(0x0c),
            b'n' => bytes.push(b'\n'),
            b'r' => bytes.push(b'\r'),
            b't' => bytes.push(b'\t'),
            b'v' => bytes.push(0x0b),
            b'x' if self.peek(0).is_ascii_hexdigit() => bytes.push(self.escape_digits(16, 2).0 as u8),
            b'u' | b'U' => {
                let first = self.code_point(letter)?;
                let mut second = None;
                if is_high_surrogate(first) && self.peek(0) == b'\\' && self.peek(1).eq_ignore_ascii_case(&b'u') {
                    let letter = self.peek(1);
                    self.at += 2;
                    second = Some(self.code_point(letter)?);
                }
                bytes.extend_from_slice(self.character(first, second)?.encode_utf8(&mut [0; 4]).as_bytes());
            }
            other => bytes.push(other),
        }
        Ok(())
    }

    fn code_point(&mut self, letter: u8) -> Result<u32> {
        let wanted = if letter == b'u' { 4 } else { 8 };
        match self.escape_digits(16, wanted) {
            (value, count) if count == wanted => Ok(value),
            _ => Err(error!(INVALID_ESCAPE_SEQUENCE, "invalid Unicode escape")),
        }
    }

    fn character(&self, first: u32, second: Option<u32>) -> Result<char> {
        let code = match second {
            Some(low @ 0xdc00..=0xdfff) => 0x10000 + ((first - 0xd800) << 10) + (low - 0xdc00),
            _ => first,
        };
        char::from_u32(code).filter(|_| code != 0).ok_or_else(|| self.error("invalid Unicode escape value"))
    }

    /// Reads an optional `UESCAPE 'c'`.
    fn unicode_escape_character(&mut self) -> Result<char> {
        const CLAUSE: &str = "uescape";
        let end = self.at;
        self.take_while(is_blank);
        if !self.take_while(continues_word).eq_ignore_ascii_case(CLAUSE) {
            self.at = end;
            return Ok('\\');
        }
        self.take_while(is_blank);
        let text = if self.peek(0) == b'\'' { self.string(0, false)? } else { String::new() };
        text.parse().map_err(|_| self.error("invalid Unicode escape character"))
    }

    fn unescape_unicode(&mut self, raw: &str) -> Result<String> {
        let escape = self.unicode_escape_character()?;
        let code_point = |text: &mut &str| {
            let (digits, count) = text.strip_prefix('+').map_or((*text, 4), |digits| (digits, 6));
            let (digits, rest) = digits.split_at_checked(count).unwrap_or(("", ""));
            *text = rest;
            let code = u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
            code.ok_or_else(|| self.error("invalid Unicode escape"))
        };
        let (mut text, mut rest) = (String::new(), raw);
        while let Some((before, after)) = rest.split_once(escape) {
            text.push_str(before);
            rest = after;
            if let Some(after) = rest.strip_prefix(escape) {
                text.push(escape);
                rest = after;
                continue;
            }
            let (first, mut second) = (code_point(&mut rest)?, None);
            if let Some(after) = rest.strip_prefix(escape).filter(|_| is_high_surrogate(first)) {
                rest = after;
                second = Some(code_point(&mut rest)?);
            }
            text.push(self.character(first, second)?);
        }
        Ok(text + rest)
    }

    fn dollar_string(&mut self) -> Result<String> {
        self.at += 1;
        self.take_while(|byte| starts_word(byte) || byte.is_ascii_digit());
        if self.peek(0) != b'$' {
            return Err(self.error("syntax error at or near \"$\""));
        }
        self.at += 1;
        let delimiter = &self.text[self.start..self.at];
        let (body, _) =
            self.rest().split_once(delimiter).ok_or_else(|| self.error("unterminated dollar-quoted string"))?;
        self.at += body.len() + delimiter.len();
        Ok(body.to_owned())
    }
}

fn is_high_surrogate(code: u32) -> bool {
    (0xd800..0xdc00).contains(&code)
}

fn operator_token(symbol: &str) -> Token {
    match symbol {
        "=" => Token::Eq,
        "==" => Token::DoubleEq,
        "<>" | "!=" => Token::Neq,
        "<" => Token::Lt,
        ">" => Token::Gt,
        "<=" => Token::LtEq,
        ">=" => Token::GtEq,
        "=>" => Token::RArrow,
        "+" => Token::Plus,
        "-" => Token::Minus,
        "*" => Token::Mul,
        "/" => Token::Div,
        "%" => Token::Mod,
        "^" => Token::Caret,
        "||" => Token::StringConcat,
        "&" => Token::Ampersand,
        "|" => Token::Pipe,
        "#" => Token::Sharp,
        "<<" => Token::ShiftLeft,
        ">>" => Token::ShiftRight,
        "&&" => Token::Overlap,
        "@" => Token::AtSign,
        "^@" => Token::CaretAt,
        "|/" => Token::PGSquareRoot,
        "||/" => Token::PGCubeRoot,
        "~" => Token::Tilde,
        "~*" => Token::TildeAsterisk,
        "!~" => Token::ExclamationMarkTilde,
        "!~*" => Token::ExclamationMarkTildeAsterisk,
        "~~" => Token::DoubleTilde,
        "~~*" => Token::DoubleTildeAsterisk,
        "!~~" => Token::ExclamationMarkDoubleTilde,
        "!~~*" => Token::ExclamationMarkDoubleTildeAsterisk,
        "->" => Token::Arrow,
        "->>" => Token::LongArrow,
        "#>" => Token::HashArrow,
        "#>>" => Token::HashLongArrow,
        "#-" => Token::HashMinus,
        "@>" => Token::AtArrow,
        "<@" => Token::ArrowAt,
        "@?" => Token::AtQuestion,
        "@@" => Token::AtAt,
        "?" => Token::Question,
        "?&" => Token::QuestionAnd,
        "?|" => Token::QuestionPipe,
        _ => Token::CustomBinaryOperator(symbol.to_owned()),
    }
}
