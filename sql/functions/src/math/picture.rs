//! `to_char` and `to_number`, whose templates draw a picture of a number. The locale is always C.

use drumlin_types::numeric::Numeric;
use drumlin_types::{Result, Type, bail, error};

use crate::prepared::Prepared;
use crate::{Registry, scalar, unpack};

/// No float has more significant digits when it is written out exactly.
const FLOAT_DIGITS_MAX: usize = 767;
const ROMAN_WIDTH: usize = 15;
const ROMAN_END: i128 = 4000;

pub(super) fn register(r: &mut Registry) {
    r.function("to_char(numeric, text) -> text", |c| {
        let mut pictures = Prepared::by(Picture::parse);
        c.map2(|value: Numeric, text: &str| pictures.get(text)?.write(&value))
    })
    .keep_decimals();
    r.function("to_char(float4, text) -> text", |c| {
        let mut pictures = Prepared::by(Picture::parse);
        c.map2(|value: f32, text: &str| pictures.get(text)?.write_float(value.into(), f32::DIGITS))
    });
    r.function("to_char(float8, text) -> text", |c| {
        let mut pictures = Prepared::by(Picture::parse);
        c.map2(|value: f64, text: &str| pictures.get(text)?.write_float(value, f64::DIGITS))
    });
    for ty in ["int4", "int8"] {
        r.rewrite(&format!("to_char({ty}, text) -> text"), |args| {
            let [value, picture] = unpack(args)?;
            scalar("to_char", [value.cast_to(&Type::NUMERIC)?, picture])
        });
    }
    r.function("to_number(text, text) -> numeric", |c| {
        let mut pictures = Prepared::by(Picture::parse);
        c.map2(|number: &str, text: &str| -> Result<Option<Numeric>> {
            (!text.is_empty()).then(|| pictures.get(text)?.read(number)).transpose()
        })
    });
}

pub(crate) fn ordinal_suffix(number: u64) -> &'static str {
    match (number % 100, number % 10) {
        (11..=13, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mark {
    Nine,
    Zero,
    Point,
    Comma,
    Currency,
    /// `S`: a sign next to the digits.
    Sign,
    /// `MI`, `PL` and `SG`: a fixed place that shows the first for negative numbers and the second for others.
    FixedSign(char, char),
    Brackets,
    Compact,
    /// `B` and `C`, which PostgreSQL accepts and ignores.
    Nothing,
    Shift,
    Exponent,
    Roman {
        is_upper: bool,
    },
    Ordinal {
        is_upper: bool,
    },
    Literal(char),
}

#[rustfmt::skip]
const MARKS: [(&str, Mark); 21] = [
    ("B", Mark::Nothing), ("C", Mark::Nothing),
    ("9", Mark::Nine), ("0", Mark::Zero), (".", Mark::Point), ("D", Mark::Point), (",", Mark::Comma), ("G", Mark::Comma),
    ("L", Mark::Currency), ("SG", Mark::FixedSign('-', '+')), ("S", Mark::Sign), ("MI", Mark::FixedSign('-', ' ')),
    ("PL", Mark::FixedSign(' ', '+')), ("PR", Mark::Brackets), ("FM", Mark::Compact), ("V", Mark::Shift),
    ("EEEE", Mark::Exponent), ("RN", Mark::Roman { is_upper: true }), ("rn", Mark::Roman { is_upper: false }),
    ("TH", Mark::Ordinal { is_upper: true }), ("th", Mark::Ordinal { is_upper: false }),
];

struct Picture {
    marks: Vec<Mark>,
    /// Digits before and after the point, and those after `V`, which count among the first.
    whole: usize,
    fraction: usize,
    shift: usize,
}

impl Mark {
    fn is_digit(self) -> bool {
        matches!(self, Mark::Nine | Mark::Zero)
    }
}

impl Picture {
    fn parse(mut text: &str) -> Result<Picture> {
        let mut marks = Vec::new();
        while let Some(first) = text.chars().next() {
            let exact = MARKS.iter().find(|(spelling, _)| text.starts_with(spelling));
            if let Some((spelling, mark)) =
                exact.or_else(|| MARKS.iter().find(|(spelling, _)| text.starts_with(&spelling.to_lowercase())))
            {
                marks.push(*mark);
                text = &text[spelling.len()..];
            } else if let Some(quoted) = text.strip_prefix('"') {
                let mut rest = quoted.chars();
                while let Some(literal) = rest.next().filter(|literal| *literal != '"') {
                    marks.push(Mark::Literal(if literal == '\\' { rest.next().unwrap_or(literal) } else { literal }));
                }
                text = rest.as_str();
            } else if let Some(rest) = text.strip_prefix("\\\"") {
                marks.push(Mark::Literal('"'));
                text = rest;
            } else {
                marks.push(Mark::Literal(first));
                text = &text[first.len_utf8()..];
            }
        }
        if marks.iter().filter(|mark| matches!(mark, Mark::Point | Mark::Shift)).count() > 1 {
            bail!(SYNTAX_ERROR, "multiple decimal points");
        }
        if marks.iter().filter(|mark| **mark == Mark::Sign).count() > 1 {
            bail!(SYNTAX_ERROR, "cannot use \"S\" twice");
        }
        let digits_after =
            |start: Mark| marks.iter().skip_while(|mark| **mark != start).filter(|mark| mark.is_digit()).count();
        let (fraction, shift) = (digits_after(Mark::Point), digits_after(Mark::Shift));
        Ok(Picture { whole: marks.iter().filter(|mark| mark.is_digit()).count() - fraction, fraction, shift, marks })
    }

    fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark)
    }

    /// A float is rounded as the binary number that it is, and shows no more digits than it is sure to have.
    fn write_float(&self, value: f64, sure_digits: u32) -> Result<String> {
        if self.has(Mark::Exponent) && value.is_finite() {
            // Rounding comes first, since it may carry into the exponent.
            return self.write(&Numeric::parse(&format!("{value:.*e}", self.fraction.min(FLOAT_DIGITS_MAX)))?);
        }
        if self.shift > 0 || !value.is_finite() {
            return self.write(&Numeric::from_f64(value));
        }
        let fraction = self.fraction.min((sure_digits as usize).saturating_sub(format!("{:.0}", value.abs()).len()));
        self.with_fraction(fraction).write(&Numeric::parse(&format!("{value:.fraction$}"))?)
    }

    /// The same picture with fewer digits after the point. Without any, it has no point either.
    fn with_fraction(&self, fraction: usize) -> Picture {
        let mut marks = self.marks.clone();
        for _ in fraction..self.fraction {
            marks.iter().rposition(|mark| mark.is_digit()).map(|last| marks.remove(last));
        }
        marks.retain(|mark| fraction > 0 || *mark != Mark::Point);
        Picture { marks, fraction, ..*self }
    }

    fn write(&self, value: &Numeric) -> Result<String> {
        if self.has(Mark::Exponent) {
            return self.write_scientific(value);
        }
        if self.has(Mark::Point) && (self.fraction == 0 || value.is_nan()) {
            return self.with_fraction(0).write(value);
        }
        let value = value.mul(&Numeric::parse(&format!("1e{}", self.shift))?)?.round(self.fraction as i32);
        let (is_negative, is_compact) = (value.signum() < 0, self.has(Mark::Compact));
        let mut cells = self.cells(&value).into_iter();
        let last_digit = self.marks.iter().rposition(|mark| mark.is_digit() || *mark == Mark::Point);
        let sign_place = self.marks.iter().position(|mark| *mark == Mark::Sign);
        let sign_trails = sign_place.is_some_and(|place| {
            self.marks[..place].iter().filter(|mark| mark.is_digit()).count() >= self.whole.max(1)
        });
        let has_fixed_minus = self.marks.iter().any(|mark| matches!(mark, Mark::FixedSign('-', _)));
        let (leading, trailing) = match (is_negative, sign_place) {
            (_, Some(_)) if sign_trails => ("", if is_negative { "-" } else { "+" }),
            (_, Some(_)) => (if is_negative { "-" } else { "+" }, ""),
            (true, _) if self.has(Mark::Brackets) => ("<", ">"),
            _ if has_fixed_minus => ("", ""),
            (true, _) => ("-", ""),
            _ if is_compact => ("", ""),
            _ => (" ", if self.has(Mark::Brackets) { " " } else { "" }),
        };
        let (mut out, mut has_begun) = (String::new(), false);
        let blank = if is_compact { "" } else { " " };
        for (place, mark) in self.marks.iter().enumerate() {
            match *mark {
                Mark::Nine | Mark::Zero | Mark::Point => {
                    match if *mark == Mark::Point { Some('.') } else { cells.next() } {
                        Some(' ') | None => out.push_str(blank),
                        Some(character) => {
                            out.push_str(if has_begun { "" } else { leading });
                            out.push(character);
                            has_begun = true;
                        }
                    }
                }
                Mark::Comma => out.push_str(if has_begun { "," } else { blank }),
                Mark::Currency => out.push(' '),
                Mark::FixedSign(minus, plus) => match if is_negative { minus } else { plus } {
                    ' ' => out.push_str(blank),
                    sign => out.push(sign),
                },
                Mark::Roman { is_upper } => {
                    let numeral = roman(value.to_decimal(0).unwrap_or(0));
                    let numeral = if is_upper { numeral } else { numeral.to_lowercase() };
                    out += &format!("{numeral:>0$}", if is_compact { 0 } else { ROMAN_WIDTH });
                }
                Mark::Ordinal { is_upper } if !is_negative && !self.has(Mark::Point) && !out.contains('#') => {
                    let suffix = ordinal_suffix((value.to_decimal(0).unwrap_or(0) % 100) as u64);
                    out += &if is_upper { suffix.to_uppercase() } else { suffix.into() };
                }
                Mark::Literal(character) => out.push(character),
                _ => {}
            }
            if Some(place) == last_digit {
                out.push_str(trailing);
            }
        }
        Ok(out)
    }

    /// What each digit place shows: a digit, a space, or `#` if the number does not fit.
    fn cells(&self, value: &Numeric) -> Vec<char> {
        let text = value.abs().to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let places: Vec<Mark> = self.marks.iter().copied().filter(|mark| mark.is_digit()).collect();
        let mut fraction: Vec<char> = fraction.chars().collect();
        if self.has(Mark::Compact) {
            let forced = places[self.whole..].iter().rposition(|mark| *mark == Mark::Zero).map_or(0, |last| last + 1);
            while fraction.len() > forced && fraction.pop_if(|digit| *digit == '0').is_some() {}
        }
        // A lone zero before the point shows only if nothing else would.
        let whole =
            if whole == "0" && self.has(Mark::Point) && (!fraction.is_empty() || self.whole == 0) { "" } else { whole };
        if whole.len() > self.whole || (!value.is_finite() && !value.is_nan()) {
            return vec!['#'; places.len()];
        }
        let first_zero = places.iter().position(|mark| *mark == Mark::Zero).unwrap_or(usize::MAX);
        let padding = (0..self.whole - whole.len()).map(|place| if place >= first_zero { '0' } else { ' ' });
        padding.chain(whole.chars()).chain(fraction).collect()
    }

    fn write_scientific(&self, value: &Numeric) -> Result<String> {
        if !value.is_finite() {
            return Ok(format!(" {}.{}####", "#".repeat(self.whole), "#".repeat(self.fraction)));
        }
        let exponent = if value.is_zero() { 0 } else { value.exponent() - 1 };
        let mantissa = value.div_to_scale(&Numeric::parse(&format!("1e{exponent}"))?, self.fraction as i32)?;
        Ok(format!("{}{mantissa}e{exponent:+03}", if mantissa.signum() < 0 { "" } else { " " }))
    }

    fn read(&self, mut text: &str) -> Result<Numeric> {
        if self.has(Mark::Exponent) {
            bail!(FEATURE_NOT_SUPPORTED, "\"EEEE\" not supported for input");
        }
        if self.marks.iter().any(|mark| matches!(mark, Mark::Roman { .. })) {
            let number = (1..ROMAN_END).find(|number| roman(*number).eq_ignore_ascii_case(text.trim()));
            return number
                .map(Numeric::from)
                .ok_or_else(|| error!(INVALID_TEXT_REPRESENTATION, "invalid Roman numeral"));
        }
        let (mut number, mut is_negative) = (String::new(), false);
        let mut take_sign = |text: &mut &str| {
            is_negative |= text.starts_with(['-', '<']);
            *text = text.strip_prefix(['-', '<', '+']).unwrap_or(text);
        };
        let is_data = |c: char| c.is_ascii_digit() || ".,+-".contains(c);
        for mark in &self.marks {
            match mark {
                Mark::Nine | Mark::Zero | Mark::Point => {
                    text = text.strip_prefix(' ').unwrap_or(text);
                    if number.is_empty() {
                        take_sign(&mut text);
                    }
                    let mut rest = text.chars();
                    let fraction_digits = number.split_once('.').map(|(_, fraction)| fraction.len());
                    number.extend(rest.next().filter(|c| match fraction_digits {
                        Some(digits) => c.is_ascii_digit() && digits < self.fraction,
                        None => c.is_ascii_digit() || (*c == '.' && self.has(Mark::Point)),
                    }));
                    if text.starts_with(['-', '+']) || rest.as_str().starts_with(['-', '+']) {
                        take_sign(&mut text.trim_start_matches(|c| c != '-' && c != '+'));
                    }
                    text = rest.as_str();
                }
                Mark::Comma => text = text.strip_prefix(',').unwrap_or(text),
                Mark::Sign | Mark::FixedSign(..) => take_sign(&mut text),
                Mark::Currency | Mark::Literal(_) => text = text.strip_prefix(|c| !is_data(c)).unwrap_or(text),
                _ => {}
            }
        }
        let number = Numeric::parse(&number)?;
        let number =
            if self.shift > 0 { number.mul(&Numeric::from(10).pow(&(-(self.shift as i64)).into())?)? } else { number };
        Ok(if is_negative { number.neg() } else { number })
    }
}

fn roman(mut number: i128) -> String {
    #[rustfmt::skip]
    const NUMERALS: [(i128, &str); 13] = [
        (1000, "M"), (900, "CM"), (500, "D"), (400, "CD"), (100, "C"), (90, "XC"), (50, "L"), (40, "XL"), (10, "X"),
        (9, "IX"), (5, "V"), (4, "IV"), (1, "I"),
    ];
    if !(1..ROMAN_END).contains(&number) {
        return "#".repeat(ROMAN_WIDTH);
    }
    let mut text = String::new();
    for (value, numeral) in NUMERALS {
        text += &numeral.repeat((number / value) as usize);
        number %= value;
    }
    text
}
