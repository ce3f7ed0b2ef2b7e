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
                let closer = if opener == b'[' { b']' } else { b'}' };
                if !scanner.take_token(closer) {
                    if closers.len() == NESTING_MAX {
                        bail!(STATEMENT_TOO_COMPLEX, "JSON may nest at most {NESTING_MAX} levels deep");
                    }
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

/// Such a half is all that [`unescape`] turns into a replacement character which the string does not spell.
pub(super) fn has_lone_surrogate(string: &str) -> bool {
    let replacements = |text: &str| unescape(text).matches(char::REPLACEMENT_CHARACTER).count();
    let is_suspect = string.contains("\\ud") || string.contains("\\uD");
    is_suspect && replacements(string) > replacements(&string.replace("\\ud", "\\u1").replace("\\uD", "\\u1"))
}

/// Resolves the escapes in a string's content. Half of a surrogate pair becomes the replacement character.
pub(super) fn unescape(mut content: &str) -> String {
    let mut text = String::with_capacity(content.len());
    while let Some(start) = content.find('\\') {
        text.push_str(&content[..start]);
        content = &content[start..];
        let units = std::iter::from_fn(|| {
            let (digits, rest) = content.strip_prefix("\\u")?.split_at_checked(4)?;
            content = rest;
            u16::from_str_radix(digits, 16).ok()
        });
        let length = text.len();
        text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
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
