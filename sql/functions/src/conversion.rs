//! ClickHouse's conversion functions. Unlike casts, they truncate fractions and wrap integers.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use drumlin_types::clickhouse::{PLAIN, SIZED_DECIMALS, WIDE_INTEGERS};
use drumlin_types::{ColumnReader, Result, Type, bail, cast_is_stable, error, parse_value};

use crate::arithmetic::{Wide, widen};
use crate::array::map_items;
use crate::conditional::{coalesce, or_zero};
use crate::resolve::{is_array, undefined};
use crate::{Call, Function, Registry, Typed, operator, scalar, unpack};

pub(crate) fn register(r: &mut Registry) {
    // Text and times have conversions of their own.
    let has_conversions = |ty: &Type| ty.is_number() || matches!(ty, Type::Bool | Type::Uuid | Type::Ipv4 | Type::Ipv6);
    for (name, ty) in PLAIN.into_iter().filter(|(_, ty)| has_conversions(ty)) {
        let to = ty.clone();
        r.rewrite(&format!("to{name}(any) -> {name}"), move |mut args| convert(args.remove(0), &to));
        let to = ty.clone();
        r.rewrite(&format!("to{name}OrNull(text) -> {name}"), move |mut args| Ok(parse_or_null(args.remove(0), &to)));
        let to = ty.clone();
        r.rewrite(&format!("to{name}OrDefault(text, any) -> {name}"), move |args| {
            let [text, default] = unpack(args)?;
            coalesce(vec![parse_or_null(text, &to), default.cast_to(&to)?])
        });
        r.rewrite(&format!("to{name}OrZero to{name}OrDefault(text) -> {name}"), move |mut args| {
            let text = args.remove(0);
            zero_if_unread(parse_or_null(text.clone(), &ty), text)
        });
    }
    for (name, digits) in WIDE_INTEGERS {
        r.rewrite(&format!("to{name}(any) -> numeric"), move |mut args| {
            scalar("trunc", [args.remove(0).cast_to(&Type::NUMERIC)?])?.cast_to(&Type::decimal(digits, 0))
        });
    }
    r.rewrite("accurateCast(any, text) -> any", |args| args[0].clone().cast_to(&named_type(&args[1])?));
    r.rewrite("accurateCastOrNull(any, text) -> any", |args| {
        Ok(parse_or_null(to_string(args[0].clone().or_text()?)?, &named_type(&args[1])?))
    });
    r.rewrite("accurateCastOrDefault(any, text) -> any", |args| or_zero(scalar("accurateCastOrNull", args)?));
    r.rewrite("defaultValueOfTypeName(text) -> any", |args| Typed::zero_of(named_type(&args[0])?));
    r.rewrite("toDecimalString(numeric, int4) -> text", |args| scalar("round", args)?.cast_to(&Type::Text));
    r.rewrite("toDecimalString(float8, int4) -> text", |mut args| {
        args[0] = args[0].clone().cast_to(&Type::NUMERIC)?;
        scalar("toDecimalString", args)
    });
    let numbers = PLAIN.into_iter().filter(|(_, ty)| ty.is_number()).map(|(name, _)| name);
    for name in numbers.chain(["String", "Date", "DateTime"]) {
        r.rewrite(&format!("emptyArray{name}() -> anyarray"), move |_| {
            Typed::zero_of(Type::array(named_type(&Typed::text(name))?))
        });
    }
    for (name, precision) in SIZED_DECIMALS {
        let split = move |args: Vec<Typed>| {
            let [value, scale] = unpack(args)?;
            match scale.constant_integer().filter(|scale| (0..=precision).contains(scale)) {
                Some(scale) => Ok((value, Type::decimal(precision as u16, scale as i16), Typed::int4(scale as i32))),
                None => Err(error!(INVALID_PARAMETER_VALUE, "the scale must be a constant from 0 to {precision}")),
            }
        };
        let truncate = |value: Typed, ty, scale| scalar("trunc", [value.cast_to(&Type::NUMERIC)?, scale])?.cast_to(&ty);
        r.rewrite(&format!("to{name}(any, int4) -> numeric"), move |args| {
            let (value, ty, scale) = split(args)?;
            truncate(value, ty, scale)
        });
        r.rewrite(&format!("to{name}OrNull(text, int4) -> numeric"), move |args| {
            let (text, ty, scale) = split(args)?;
            decimal_or_null(text, &ty, scale)
        });
        r.rewrite(&format!("to{name}OrZero(text, int4) -> numeric"), move |args| {
            let (text, ty, scale) = split(args)?;
            zero_if_unread(decimal_or_null(text.clone(), &ty, scale)?, text)
        });
    }
    r.rewrite("toString(any) -> text", |mut args| to_string(args.remove(0).or_text()?));
    r.rewrite("toString(timestamptz, text) -> text", |args| {
        let precision = args[0].ty.clone();
        clock_text(scalar("timezone", args.into_iter().rev().collect::<Vec<_>>())?, &precision)
    });
    r.rewrite("toFixedString(text, int4) -> text", |args| {
        let [text, length] = unpack(args)?;
        match length.constant_integer().and_then(|length| u32::try_from(length).ok()) {
            Some(length @ 1..) => crate::cast(text, &Type::FixedString(length), drumlin_types::CastContext::Assignment),
            _ => bail!(INVALID_PARAMETER_VALUE, "the length of a FixedString must be a positive constant"),
        }
    });
    r.rewrite("toTypeName(any) -> text", |mut args| Ok(Typed::text(args.remove(0).or_text()?.ty.clickhouse_name())));
    r.function("pg_input_is_valid(text, text) -> bool", |c| {
        c.map2(|text: &str, ty: &str| Ok(parse_value(text, &Type::parse(ty)?.for_literal(text), c.format()).is_ok()))
    })
    .stable();
}

/// The type that an argument names, in ClickHouse's spelling.
fn named_type(name: &Typed) -> Result<Type> {
    let Some(name) = name.constant_text() else {
        bail!(FEATURE_NOT_SUPPORTED, "the name of a type must be a constant")
    };
    Type::from_clickhouse(name)?.map_or_else(|| Type::parse(name), |found| Ok(found.ty))
}

pub(crate) fn parse_or_null(text: Typed, ty: &Type) -> Typed {
    let function = Function::new(&format!("to{}OrNull", ty.clickhouse_name()), |c| {
        let (texts, mut reader) = (c.column::<Option<&str>>(0)?, ColumnReader::new(c.result_type(), c.format()));
        // A composite that fails halfway would spoil the column, so it is tried apart first.
        let is_composite = c.result_type().arrow().is_nested();
        for row in 0..c.rows() {
            let fits = |text: &str| !is_composite || parse_value(text, c.result_type(), c.format()).is_ok();
            if texts.get(row).is_none_or(|text| {
                !is_plainly_spelled(text, c.result_type()) || !fits(text) || reader.push_text(text).is_err()
            }) {
                reader.push_null();
            }
        }
        reader.finish()
    });
    if cast_is_stable(&Type::Text, ty) { function.stable() } else { function }.call([text], ty.clone())
}

/// PostgreSQL's readers also take spellings that ClickHouse's refuse, such as ` 1`, `0x1F`, `1_000` and `today`.
fn is_plainly_spelled(text: &str, ty: &Type) -> bool {
    match ty {
        Type::Date | Type::DateTime { .. } => text.bytes().take_while(u8::is_ascii_digit).count() >= 4,
        _ if ty.is_number() => !text.contains(|letter: char| letter.is_whitespace() || "_xXoObB".contains(letter)),
        _ => ty.is_string() || text.trim() == text,
    }
}

fn decimal_or_null(text: Typed, ty: &Type, scale: Typed) -> Result<Typed> {
    let truncated = scalar("trunc", [parse_or_null(text, &Type::NUMERIC), scale])?;
    Ok(parse_or_null(truncated.cast_to(&Type::Text)?, ty))
}

/// Turns an `OrNull` function of `text` into its `OrZero` twin, for which only NULL gives NULL.
pub(crate) fn zero_if_unread(parsed: Typed, text: Typed) -> Result<Typed> {
    Ok(or_zero(parsed)?.only_if(text.expr.is_not_null()))
}

fn convert(value: Typed, to: &Type) -> Result<Typed> {
    let number = match &value.ty {
        _ if !(to.is_number() || *to == Type::Bool) => return value.cast_to(to),
        ty if ty.is_string() || *ty == Type::Unknown => return value.cast_to(to),
        ty if ty.is_number() => value,
        Type::Bool => value.cast_to(&Type::Integer)?,
        Type::Enum(_) => value.relabel(Type::SmallInt),
        Type::Date => Function::new("days", |c| c.map1(|days: i32| days)).monotonic().call([value], Type::Integer),
        Type::Timestamp(_) | Type::TimestampTz(_) | Type::DateTime { .. } => {
            let seconds = Function::new("seconds", |c| c.map1(|micros: i64| i128::from(micros)));
            seconds.monotonic().call([value], Type::decimal(19, 6))
        }
        Type::Ipv4 => operator("-", [value, Typed::unknown("0.0.0.0")])?,
        Type::Jsonb => return convert(operator("#>>", [value, Typed::unknown("{}")])?, to),
        other => return Err(undefined(&format!("to{}", to.clickhouse_name()), std::slice::from_ref(other))),
    };
    if *to == Type::Bool {
        return operator("<>", [number, Typed::int4(0)]);
    }
    let Some((low, high)) = to.integer_range() else { return number.cast_to(to) };
    let integer = match number.ty.integer_range() {
        Some(own) if low <= own.0 && own.1 <= high => return number.cast_to(to),
        Some(_) => widen(number)?,
        None if number.ty.is_float() => scalar("trunc", [number.cast_to(&Type::Double)?])?.cast_to(widest(to))?,
        None => scalar("trunc", [number])?.cast_to(widest(to))?,
    };
    Ok(Function::new(&format!("to{}", to.clickhouse_name()), move |c| wrap(c, low, high)).call([integer], to.clone()))
}

fn widest(integer: &Type) -> &Type {
    if *integer == Type::UInt64 { integer } else { &Type::BigInt }
}

fn wrap(c: &Call, low: i128, high: i128) -> Result<ArrayRef> {
    let wrapped = |Wide(value)| ((value - low) & (high - low)) + low;
    match c.result_type().arrow() {
        DataType::Int16 => c.map1(|value| wrapped(value) as i16),
        DataType::Int32 => c.map1(|value| wrapped(value) as i32),
        DataType::Int64 => c.map1(|value| wrapped(value) as i64),
        _ => c.map1(|value| wrapped(value) as u64),
    }
}

/// A value as ClickHouse spells it.
fn to_string(value: Typed) -> Result<Typed> {
    match value.ty.clone() {
        Type::Numeric(_) => scalar("trim_scale", [value])?.cast_to(&Type::Text),
        Type::Real => Ok(Function::new("toString", |c| c.map1(float_text::<f32>)).call([value], Type::Text)),
        Type::Double => Ok(Function::new("toString", |c| c.map1(float_text::<f64>)).call([value], Type::Text)),
        ty @ (Type::Timestamp(_) | Type::TimestampTz(_) | Type::DateTime { .. }) => match ty.zone() {
            Some(zone) => scalar("toString", [value, Typed::text(zone.to_string())]),
            None => clock_text(value, &ty),
        },
        Type::Inet | Type::Ipv4 | Type::Ipv6 => crate::string::output_text(value),
        Type::Map(..) => {
            let entry = |entry: Typed| {
                enclose("", [0, 1].map(|at| crate::composite::field_at(entry.clone(), at)).into(), ":", "")
            };
            enclose_list("{", map_items(value, entry)?, "}")
        }
        Type::Record(fields) => {
            enclose("(", (0..fields.len()).map(|at| crate::composite::field_at(value.clone(), at)).collect(), ",", ")")
        }
        ty if is_array(&ty) => enclose_list("[", map_items(value, nested_text)?, "]"),
        _ => value.cast_to(&Type::Text),
    }
}

/// A value as it is spelled inside an array, a tuple or a map.
fn nested_text(value: Typed) -> Result<Typed> {
    let is_bare = value.ty.is_number() || value.ty == Type::Bool || value.ty.arrow().is_nested();
    let quote = Function::new("quote", |c| {
        c.map1(|text: &str| {
            format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n").replace('\t', "\\t"))
        })
    });
    let text = to_string(value)?;
    coalesce(vec![if is_bare { text } else { quote.call([text], Type::Text) }, Typed::text("NULL")])
}

fn enclose(open: &str, values: Vec<Result<Typed>>, separator: &str, close: &str) -> Result<Typed> {
    let texts = values.into_iter().map(|value| nested_text(value?));
    let joined =
        scalar("concat_ws", std::iter::once(Ok(Typed::text(separator))).chain(texts).collect::<Result<Vec<_>>>()?)?;
    scalar("concat", [Typed::text(open), joined, Typed::text(close)])
}

fn enclose_list(open: &str, texts: Typed, close: &str) -> Result<Typed> {
    let joined = scalar("array_to_string", [texts, Typed::text(",")])?;
    operator("||", [operator("||", [Typed::text(open), joined])?, Typed::text(close)])
}

/// A time of day without a zone, with as many fractional digits as `declared` has.
fn clock_text(moment: Typed, declared: &Type) -> Result<Typed> {
    let digits = match *declared {
        Type::DateTime { precision, .. } => precision.unwrap_or(0),
        Type::Timestamp(Some(digits)) | Type::TimestampTz(Some(digits)) => digits,
        _ => return moment.cast_to(&Type::TIMESTAMP)?.cast_to(&Type::Text),
    };
    let fraction = if digits == 0 { String::new() } else { format!(".FF{}", digits.min(6)) };
    scalar("to_char", [moment, Typed::text(format!("YYYY-MM-DD HH24:MI:SS{fraction}"))])
}

fn float_text<N: Into<f64> + Copy + std::fmt::Display + std::fmt::LowerExp>(value: N) -> String {
    match value.into().abs() {
        size if size.is_nan() => "nan".into(),
        0.0 | 1e-6..1e21 => value.to_string(),
        _ => format!("{value:e}"),
    }
}
