//! Putting values together as text, and quoting.

use drumlin_types::{ColumnWriter, Result, Type, bail, cast_is_stable, error, into_utf8};

use crate::{Call, Function, Registry, Typed, operator, scalar};

/// The words that PostgreSQL does not take as a name in every place.
const KEYWORDS: &str = "all analyse analyze and any array as asc asymmetric authorization between bigint binary bit \
    boolean both case cast char character check coalesce collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp current_user dec decimal \
    default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze from full \
    grant greatest group grouping having ilike in initially inner inout int integer intersect interval into is isnull \
    join json json_array json_arrayagg json_exists json_object json_objectagg json_query json_scalar json_serialize \
    json_table json_value lateral leading least left like limit localtime localtimestamp merge_action national natural \
    nchar none normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay placing \
    position precision primary real references returning right row select session_user setof similar smallint some \
    substring symmetric system_user table tablesample then time timestamp to trailing treat trim true union unique user \
    using values varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest \
    xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

pub(super) fn register(r: &mut Registry) {
    r.function("|| textcat(text, text) -> text", |c| {
        c.write2(|left: &str, right: &str, out| {
            out.extend([left, right]);
            Ok(())
        })
    });
    for operands in ["text, anynonarray", "anynonarray, text"] {
        r.rewrite(&format!("||({operands}) -> text"), |args| {
            operator("||", args.into_iter().map(|arg| arg.cast_to(&Type::Text)).collect::<Result<Vec<_>>>()?)
        });
    }
    r.rewrite("concat(variadic any) -> text", |mut args| {
        args.insert(0, Typed::text(""));
        scalar("concat_ws", args)
    });
    r.rewrite("concat_ws concatWithSeparator(text, variadic any) -> text", |args| {
        with_texts("concat_ws", args, |_, separator, values, out| {
            for (index, value) in values.iter().flatten().enumerate() {
                out.extend([if index > 0 { separator } else { "" }, value]);
            }
            Ok(())
        })
    });
    for signature in ["format(text) -> text", "format(text, variadic any) -> text"] {
        r.rewrite(signature, |args| with_texts("format", args, format));
    }

    r.function("quote_ident(text) -> text", |c| c.map1(quote_identifier));
    r.function("quote_literal(text) -> text", |c| c.map1(|text: &str| quote_literal(Some(text))));
    r.function("quote_nullable(text) -> text", |c| c.map1(quote_literal)).called_on_null();
    for name in ["quote_literal", "quote_nullable"] {
        r.rewrite(&format!("{name}(anyelement) -> text"), move |mut args| {
            scalar(name, [args.remove(0).cast_to(&Type::Text)?])
        });
    }
    r.function("parse_ident(text, strict bool = true) -> text[]", |c| c.map2(parse_identifier));

    for (name, radix) in [("to_bin", 2), ("to_oct", 8), ("to_hex", 16)] {
        r.function(&format!("{name}(int4) -> text"), move |c| {
            c.map1(|value: i32| in_radix((value as u32).into(), radix))
        });
        r.function(&format!("{name}(int8) -> text"), move |c| c.map1(|value: i64| in_radix(value as u64, radix)));
    }
}

/// A value as a client would see it, which is not always its cast to text: true is `t`, and `char(n)` keeps its padding.
pub(crate) fn output_text(value: Typed) -> Result<Typed> {
    if value.ty.is_string() {
        return Ok(value.relabel(Type::Text));
    }
    if value.ty.is_number() || value.ty == Type::Unknown {
        return value.cast_to(&Type::Text);
    }
    let function = Function::new("output", |c| {
        let writer = ColumnWriter::text(&c.array(0)?, c.arg_type(0), c.format())?;
        c.map_rows(|row| {
            let mut bytes = Vec::new();
            writer.write(row, &mut bytes);
            into_utf8(bytes)
        })
    });
    let function = if cast_is_stable(&value.ty, &Type::Text) { function.stable() } else { function };
    Ok(function.call([value], Type::Text))
}

type WriteTexts = fn(&Call, &str, &[Option<&str>], &mut String) -> Result<()>;

/// A function of a first text, which must not be NULL, and of the text forms of any other values.
fn with_texts(name: &str, args: Vec<Typed>, write: WriteTexts) -> Result<Typed> {
    let function = Function::new(name, move |c| {
        let (others, mut values) = (c.columns::<Option<&str>>(1)?, Vec::new());
        c.write_rows_with(|row, first: &str, out| {
            values.clear();
            values.extend(others.iter().map(|column| column.get(row)));
            write(c, first, &values, out)
        })
    });
    Ok(function.called_on_null().call(args.into_iter().map(output_text).collect::<Result<Vec<_>>>()?, Type::Text))
}

/// A name as SQL must spell it.
pub fn quote_identifier(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !KEYWORDS.split_whitespace().any(|keyword| keyword == name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn quote_literal(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".to_owned() };
    format!("{}'{}'", if text.contains('\\') { "E" } else { "" }, text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Reads the specifiers `%[position$][-][width]type` of a format string.
struct Specifiers<'a> {
    rest: &'a str,
    values: &'a [Option<&'a str>],
    next_value: usize,
}

impl<'a> Specifiers<'a> {
    fn eat(&mut self, wanted: char) -> bool {
        self.rest.strip_prefix(wanted).inspect(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let (digits, rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        self.rest = rest;
        let parse = || digits.parse().map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range"));
        (!digits.is_empty()).then(parse).transpose()
    }

    fn position(&mut self) -> Result<Option<usize>> {
        let before = self.rest;
        match self.number()?.filter(|_| self.eat('$')) {
            Some(0) => bail!(INVALID_PARAMETER_VALUE, "format specifies argument 0, but arguments are numbered from 1"),
            Some(position) => return Ok(Some(position as usize - 1)),
            None => self.rest = before,
        }
        Ok(None)
    }

    fn value(&mut self, position: Option<usize>) -> Result<Option<&'a str>> {
        let index = position.unwrap_or(self.next_value);
        self.next_value = index + 1;
        self.values.get(index).copied().ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "too few arguments for format()"))
    }

    fn write_next(&mut self, c: &Call, out: &mut String) -> Result<()> {
        let (position, mut on_left) = (self.position()?, false);
        while self.eat('-') {
            on_left = true;
        }
        let width = if self.eat('*') {
            let position = self.position()?;
            let text = self.value(position)?.unwrap_or("0");
            text.parse()
                .map_err(|_| error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type integer: \"{text}\""))?
        } else {
            self.number()?.unwrap_or(0)
        };
        let text = match self.rest.chars().next() {
            Some('s') => self.value(position)?.unwrap_or_default().to_owned(),
            Some('L') => quote_literal(self.value(position)?),
            Some('I') => quote_identifier(self.value(position)?.ok_or_else(|| {
                error!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier")
            })?),
            Some(other) => bail!(INVALID_PARAMETER_VALUE, "unrecognized format() type specifier \"{other}\""),
            None => bail!(INVALID_PARAMETER_VALUE, "unterminated format() type specifier"),
        };
        self.rest = &self.rest[1..];
        let (before, after) = if on_left || width < 0 { (text.as_str(), "") } else { ("", text.as_str()) };
        out.push_str(before);
        c.push_repeated(" ", (width.unsigned_abs() as usize).saturating_sub(text.chars().count()), out)?;
        out.push_str(after);
        c.check_growth(out.len())
    }
}

fn format(c: &Call, template: &str, values: &[Option<&str>], out: &mut String) -> Result<()> {
    let mut specifiers = Specifiers { rest: template, values, next_value: 0 };
    while let Some((plain, rest)) = specifiers.rest.split_once('%') {
        out.push_str(plain);
        specifiers.rest = rest;
        if specifiers.eat('%') { out.push('%') } else { specifiers.write_next(c, out)? }
    }
    out.push_str(specifiers.rest);
    Ok(())
}

fn parse_identifier(text: &str, is_strict: bool) -> Result<Vec<String>> {
    let invalid = || error!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{text}\"");
    let (mut names, mut rest) = (Vec::new(), text.trim_start());
    loop {
        let mut name = String::new();
        if rest.starts_with('"') {
            // A doubled quote reads as the end of one quoted piece and the start of the next.
            while let Some(quoted) = rest.strip_prefix('"') {
                let (piece, after) = quoted.split_once('"').ok_or_else(invalid)?;
                name.extend([piece, if after.starts_with('"') { "\"" } else { "" }]);
                rest = after;
            }
        } else if !rest.starts_with(|first: char| first.is_ascii_digit() || first == '$') {
            let is_end = |letter: char| letter.is_ascii() && !letter.is_alphanumeric() && !"_$".contains(letter);
            let (word, after) = rest.split_at(rest.find(is_end).unwrap_or(rest.len()));
            (name, rest) = (word.to_ascii_lowercase(), after);
        }
        names.push(Some(name).filter(|name| !name.is_empty()).ok_or_else(invalid)?);
        match rest.trim_start().strip_prefix('.') {
            Some(after) => rest = after.trim_start(),
            None if is_strict && !rest.trim_start().is_empty() => return Err(invalid()),
            None => return Ok(names),
        }
    }
}

fn in_radix(value: u64, radix: u32) -> String {
    match radix {
        2 => format!("{value:b}"),
        8 => format!("{value:o}"),
        _ => format!("{value:x}"),
    }
}
