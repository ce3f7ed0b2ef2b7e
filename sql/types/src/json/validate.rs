//! JSON's grammar.

use crate::{Error, Result, bail, error};

/// Reading in place takes time in proportion to depth, and so does the stack.
const NESTING_MAX: usize = 1000;

pub(super) fn validate(text: &str) -> Result<()> {
    let mut scanner = Scanner { bytes: text.as_bytes(), position: 0 };
    let mut closers = Vec::new();
    loop {
        match scanner.token() {
            Some(opener @ (b'[' | b'{')) => {
                if closers.len() == NESTING_MAX {
                    bail!(STATEMENT_TOO_COMPLEX, "JSON may nest at most {NESTING_MAX} levels deep");
                }
                let closer = if opener == b'[' { b']' } else { b'}' };
                if !scanner.take_token(closer) {
                    closers.push(closer);
                    scanner.before_value(closer).ok_or_else(|| scanner.fault())?;
                    continue;
                }
            }
            first => scanner.scalar(first).ok_or_else(|| scanner.fault())?,
        }
        loop {
            match (scanner.token(), closers.last()) {
                (None, None) => return Ok(()),
                (Some(b','), Some(closer)) => break scanner.before_value(*closer).ok_or_else(|| scanner.fault())?,
                (Some(found), Some(closer)) if found == *closer => closers.pop(),
                _ => return Err(scanner.fault()),
            };
        }
    }
}

struct Scanner<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Scanner<'_> {
    fn fault(&self) -> Error {
        let detail = match self.position {
            position if position > self.bytes.len() => "The input string ended unexpectedly.".to_owned(),
            position => format!("Unexpected input at byte {position}."),
        };
        error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").with_detail(detail)
    }

    fn next(&mut self) -> Option<u8> {
        self.position += 1;
        self.bytes.get(self.position - 1).copied()
    }

    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let is_there = self.bytes.get(self.position).is_some_and(|byte| wanted(*byte));
        self.position += usize::from(is_there);
        is_there
    }

    fn skip_space(&mut self) {
        while self.take(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')) {}
    }

    fn token(&mut self) -> Option<u8> {
        self.skip_space();
        self.next()
    }

    fn take_token(&mut self, wanted: u8) -> bool {
        self.skip_space();
        self.take(|byte| byte == wanted)
    }

    /// In an object, a key and a colon come first.
    fn before_value(&mut self, closer: u8) -> Option<()> {
        (closer == b']' || (self.take_token(b'"') && self.string().is_some() && self.take_token(b':'))).then_some(())
    }

    fn scalar(&mut self, first: Option<u8>) -> Option<()> {
        let rest: &[u8] = match first? {
            b'"' => return self.string(),
            b'-' => return self.next().and_then(|digit| self.number(digit)),
            b't' => b"rue",
            b'f' => b"alse",
            b'n' => b"ull",
            digit => return self.number(digit),
        };
        rest.iter().all(|letter| self.next() == Some(*letter)).then_some(())
    }

    fn digits(&mut self) -> Option<()> {
        let start = self.position;
        while self.take(|byte| byte.is_ascii_digit()) {}
        (self.position > start).then_some(())
    }

    fn number(&mut self, first: u8) -> Option<()> {
        match first {
            b'0' => {}
            b'1'..=b'9' => self.digits().unwrap_or_default(),
            _ => return None,
        }
        if self.take(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.take(|byte| matches!(byte, b'e' | b'E')) {
            self.take(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        loop {
            match self.next()? {
                b'"' => return Some(()),
                b'\\' => match self.next()? {
                    b'u' if (0..4).all(|_| self.take(|byte| byte.is_ascii_hexdigit())) => {}
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => {}
                    _ => return None,
                },
                ..b' ' => return None,
                _ => {}
            }
        }
    }
}

pub(super) fn null_character() -> Error {
    error!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence: \\u0000 cannot be converted to text")
}

pub(super) fn lone_surrogate() -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json: half of a surrogate pair")
}

/// Takes the `\uXXXX` escapes that begin the text. `None` stands for half of a surrogate pair.
fn take_unicode_escapes(text: &mut &str) -> impl Iterator<Item = Option<char>> {
    let units = std::iter::from_fn(move || {
        let (digits, rest) = text.strip_prefix("\\u")?.split_at_checked(4)?;
        *text = rest;
        u16::from_str_radix(digits, 16).ok()
    });
    char::decode_utf16(units).map(Result::ok)
}

pub(super) fn check_escapes(mut text: &str) -> Result<()> {
    while let Some(start) = text.find('\\') {
        text = &text[start..];
        let length = text.len();
        for decoded in take_unicode_escapes(&mut text) {
            if decoded.ok_or_else(lone_surrogate)? == '\0' {
                return Err(null_character());
            }
        }
        if text.len() == length {
            text = text.get(2..).unwrap_or_default();
        }
    }
    Ok(())
}

/// Resolves the escapes in a string's content. Half of a surrogate pair becomes the replacement character.
pub(super) fn unescape(mut content: &str) -> String {
    let mut text = String::with_capacity(content.len());
    while let Some(start) = content.find('\\') {
        text.push_str(&content[..start]);
        content = &content[start..];
        let length = text.len();
        text.extend(take_unicode_escapes(&mut content).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
        if text.len() == length {
            let mut rest = content.chars();
            text.extend(rest.nth(1).map(|escaped| match escaped {
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            }));
            content = rest.as_str();
        }
    }
    text + content
}
