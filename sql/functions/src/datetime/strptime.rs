//! ClickHouse's functions that read times from text.

use arrow::array::ArrayRef;
use drumlin_types::{ColumnReader, DateOrder, DateStyle, Format, Result, Type, Zone, bail};

use super::clickhouse::{named_zone, precise_type};
use super::from_char::read_timestamp;
use super::template::templates;
use crate::conversion::zero_if_unread;
use crate::{Call, Function, Registry, Typed, unpack};

/// MySQL's specifiers, as patterns of PostgreSQL's templates.
#[rustfmt::skip]
const SPECIFIERS: [(&str, &str); 21] = [
    ("Y", "YYYY"), ("y", "YY"), ("mc", "MM"), ("de", "DD"), ("Hk", "HH24"), ("hIl", "HH12"), ("i", "MI"), ("sS", "SS"),
    ("f", "US"), ("b", "Mon"), ("M", "Month"), ("a", "Dy"), ("W", "Day"), ("p", "AM"), ("j", "DDD"), ("z", "TZHTZM"),
    ("F", "YYYY-MM-DD"), ("T", "HH24:MI:SS"), ("R", "HH24:MI"), ("D", "MM/DD/YY"), ("%", "%"),
];

pub(super) fn register(r: &mut Registry) {
    for suffix in ["", "OrNull", "OrZero"] {
        for (variant, order) in [("", DateOrder::Dmy), ("US", DateOrder::Mdy)] {
            let name = format!("BestEffort{variant}{suffix}");
            let function = Function::new(&name, move |c| best_effort(c, order, !suffix.is_empty())).stable();
            let precise = function.clone();
            r.rewrite(
                &format!("parseDateTime{name} parseDateTime32{name}(text, zone text = null) -> timestamptz"),
                move |args| {
                    let [text, zone] = unpack(args)?;
                    finish(&function, suffix, text, Type::DateTime { precision: None, zone: named_zone(&zone)? })
                },
            );
            r.rewrite(
                &format!("parseDateTime64{name}(text, digits int4 = 3, zone text = null) -> timestamptz"),
                move |args| {
                    let [text, digits, zone] = unpack(args)?;
                    finish(&precise, suffix, text, precise_type(&digits, named_zone(&zone)?)?)
                },
            );
        }
        r.rewrite(
            &format!("parseDateTime{suffix}(text, format text = '%F %T', zone text = null) -> timestamptz"),
            move |args| {
                let [text, format, zone] = unpack(args)?;
                let template = to_template(&format)?;
                let function = Function::new(&format!("parseDateTime{suffix}[{template}]"), move |c| {
                    let (mut templates, zone) = (templates(), result_zone(c));
                    let items = templates.get(&template)?;
                    c.map1(|text: &str| match read_timestamp(text, items, zone) {
                        Err(_) if !suffix.is_empty() => Ok(None),
                        outcome => outcome.map(Some),
                    })
                });
                finish(&function.stable(), suffix, text, Type::DateTime { precision: None, zone: named_zone(&zone)? })
            },
        );
    }
}

fn finish(parse: &Function, suffix: &str, text: Typed, ty: Type) -> Result<Typed> {
    let parsed = parse.call([text.clone()], ty);
    if suffix == "OrZero" { zero_if_unread(parsed, text) } else { Ok(parsed) }
}

fn result_zone(c: &Call) -> Zone {
    c.result_type().zone().unwrap_or(c.format().zone)
}

fn best_effort(c: &Call, order: DateOrder, is_lenient: bool) -> Result<ArrayRef> {
    let format = Format { date_style: DateStyle { order, ..DateStyle::default() }, ..c.format().clone() };
    let (texts, mut reader) = (c.column::<Option<&str>>(0)?, ColumnReader::new(c.result_type(), &format));
    for row in 0..c.rows() {
        let outcome = texts.get(row).map(|text| match (text.len(), text.bytes().all(|byte| byte.is_ascii_digit())) {
            (13, true) => reader.push_text(&format!("{}.{}", &text[..10], &text[10..])),
            (14, true) => reader.push_text(&format!("{} {}", &text[..8], &text[8..])),
            _ => reader.push_text(text),
        });
        match outcome {
            Some(Ok(())) => {}
            Some(Err(error)) if !is_lenient => return Err(error),
            _ => reader.push_null(),
        }
    }
    reader.finish()
}

fn to_template(format: &Typed) -> Result<String> {
    let Some(mut letters) = format.constant_text().map(str::chars) else {
        bail!(FEATURE_NOT_SUPPORTED, "the format of parseDateTime must be a constant");
    };
    let mut template = String::new();
    while let Some(letter) = letters.next() {
        if letter != '%' {
            template += &format!("\"\\{letter}\"");
            continue;
        }
        let specifier = letters.next().unwrap_or(' ');
        match SPECIFIERS.iter().find(|(letters, _)| letters.contains(specifier)) {
            // The empty quotes keep two patterns from reading as one.
            Some((_, pattern)) => template.extend([pattern, "\"\""]),
            None => bail!(INVALID_PARAMETER_VALUE, "parseDateTime does not know \"%{specifier}\""),
        }
    }
    Ok(template)
}
