//! Sizes, counts and durations as people write them.

use drumlin_types::numeric::Numeric;
use drumlin_types::{Result, Type, bail, error};

use crate::Registry;
use crate::arithmetic::out_of_range;

const POSTGRES_UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];

/// The widest bar that ClickHouse draws.
const BAR_WIDTH_MAX: f64 = 1000.0;

pub(super) fn register(r: &mut Registry) {
    r.function("pg_size_pretty(int8) -> text", |c| c.map1(|bytes: i64| pretty_size(bytes.into())));
    r.function("pg_size_pretty(numeric) -> text", |c| c.map1(pretty_size));
    r.function("pg_size_bytes(text) -> int8", |c| c.map1(size_in_bytes));
    r.function("formatReadableTimeDelta(float8, text = years) -> text", |c| c.map2(readable_duration));
    let readable: [(&str, f64, &[&str]); 3] = [
        ("formatReadableSize", 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB", " ZiB", " YiB"]),
        ("formatReadableDecimalSize", 1000.0, &[" B", " KB", " MB", " GB", " TB", " PB", " EB", " ZB", " YB"]),
        ("formatReadableQuantity", 1000.0, &["", " thousand", " million", " billion", " trillion", " quadrillion"]),
    ];
    for (name, base, units) in readable {
        r.function(&format!("{name}(float8) -> text"), move |c| {
            c.map1(|mut value: f64| {
                let mut unit = 0;
                while value.abs() >= base && unit + 1 < units.len() {
                    (value, unit) = (value / base, unit + 1);
                }
                format!("{value:.2}{}", units[unit])
            })
        });
    }
    r.function("bar(float8, float8, float8, float8 = 80) -> text", |c| c.map4(bar));
}

/// The first unit in which the size stays below 10240.
fn pretty_size(bytes: Numeric) -> Result<String> {
    let (mut size, mut power) = (bytes.clone(), 0);
    while power + 1 < POSTGRES_UNITS.len() && size.abs() >= 10240.into() {
        power += 1;
        size = bytes.div_to_scale(&(1i64 << (10 * power)).into(), 0)?;
    }
    Ok(format!("{size} {}", POSTGRES_UNITS[power]))
}

fn size_in_bytes(text: &str) -> Result<i64> {
    let number = text.trim_end().trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].trim();
    let power = POSTGRES_UNITS.iter().position(|known| known.eq_ignore_ascii_case(unit));
    match (Numeric::parse(number), power.or(matches!(unit, "" | "b" | "B").then_some(0))) {
        (Ok(number), Some(power)) => {
            let bytes = number.mul(&(1i64 << (10 * power)).into())?.to_integer("bigint")?;
            bytes.try_into().map_err(|_| out_of_range(&Type::BigInt))
        }
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid size: \"{text}\""),
    }
}

/// Whole seconds in words, with years of 365 days and months of 30.5.
fn readable_duration(seconds: f64, largest_unit: &str) -> Result<String> {
    if !seconds.is_finite() {
        return Ok(seconds.to_string().to_lowercase());
    }
    let units =
        [("year", 31_536_000), ("month", 2_635_200), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)];
    let first = units.iter().position(|(unit, _)| largest_unit.strip_suffix('s') == Some(unit));
    let first = first.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "unit \"{largest_unit}\" not recognized"))?;
    let (mut left, mut parts) = (seconds.abs() as u64, Vec::new());
    for (unit, length) in &units[first..] {
        let count = left / length;
        left %= length;
        if count > 0 {
            parts.push(format!("{count} {unit}{}", if count == 1 { "" } else { "s" }));
        }
    }
    let (sign, last) = (if seconds < 0.0 { "-" } else { "" }, parts.pop().unwrap_or_else(|| "0 seconds".into()));
    Ok(if parts.is_empty() { format!("{sign}{last}") } else { format!("{sign}{} and {last}", parts.join(", ")) })
}

/// A bar whose length, to an eighth of a character, shows where the value lies between two others.
fn bar(value: f64, min: f64, max: f64, width: f64) -> Result<String> {
    if !(1.0..=BAR_WIDTH_MAX).contains(&width) {
        bail!(INVALID_PARAMETER_VALUE, "the width of a bar must be between 1 and {BAR_WIDTH_MAX}");
    }
    let eighths = (((value - min) / (max - min)).clamp(0.0, 1.0) * width * 8.0) as usize;
    Ok("█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8])
}
