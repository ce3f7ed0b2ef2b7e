//! Reading the value of a setting, and writing it as SHOW does.

use drumlin_syntax::split_list;
use drumlin_types::{DateStyle, IntervalStyle, Result, Zone, bail, error, parse_bool};

use super::definitions::{Definition, Kind};

/// Units, largest first, with their size in the setting's own unit.
pub(super) type Units = &'static [(&'static str, f64)];

pub(super) const MILLISECONDS: Units =
    &[("d", 86_400_000.0), ("h", 3_600_000.0), ("min", 60_000.0), ("s", 1000.0), ("ms", 1.0), ("us", 0.001)];
pub(super) const KILOBYTES: Units =
    &[("TB", 1_073_741_824.0), ("GB", 1_048_576.0), ("MB", 1024.0), ("kB", 1.0), ("B", 1.0 / 1024.0)];

pub(super) fn on_or_off(value: bool) -> &'static str {
    if value { "on" } else { "off" }
}

pub(super) fn read_quantity(text: &str, units: Units) -> Option<i64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = &text.trim()[number.len()..];
    // A float would lose the low bits of a snapshot's id.
    if let Ok(count) = text.trim().parse() {
        return Some(count);
    }
    let size = if unit.is_empty() { 1.0 } else { units.iter().find(|(name, _)| *name == unit)?.1 };
    Some((number.trim().parse::<f64>().ok()? * size).round_ties_even() as i64)
}

fn write_quantity(count: i64, units: Units) -> String {
    match units.iter().find(|(_, size)| count > 0 && count % (*size as i64).max(1) == 0) {
        Some((unit, size)) => format!("{}{unit}", count / (*size as i64).max(1)),
        None => count.to_string(),
    }
}

impl Definition {
    /// The value as SHOW prints it, if the setting can take it.
    pub(super) fn check(&self, value: &str, current: &str) -> Result<String> {
        let name = self.name;
        let invalid = || error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{value}\"");
        let boolean = || parse_bool(value).ok().map(on_or_off);
        Ok(match self.kind {
            Kind::Text | Kind::Role => value.to_owned(),
            Kind::ReadOnly => bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed"),
            Kind::Bool => boolean()
                .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" requires a Boolean value"))?
                .to_owned(),
            Kind::Number { min, max, units } => match read_quantity(value, units).ok_or_else(invalid)? {
                count if (min..=max).contains(&count) => write_quantity(count, units),
                count => bail!(
                    INVALID_PARAMETER_VALUE,
                    "{count} is outside the valid range for parameter \"{name}\" ({min} .. {max})"
                ),
            },
            Kind::Choice { supported, unsupported } => {
                let is_meant = |choice: &&&str| choice.eq_ignore_ascii_case(value) || Some(**choice) == boolean();
                if unsupported.iter().any(|choice| is_meant(&choice)) {
                    bail!(FEATURE_NOT_SUPPORTED, "{name} = {value} is not supported");
                }
                let choice = supported.iter().find(is_meant);
                (*choice.ok_or_else(|| invalid().with_hint(format!("Available values: {}.", supported.join(", "))))?)
                    .to_owned()
            }
            Kind::Names => split_list(value, ',').map(|_| value.to_owned()).ok_or_else(invalid)?,
            Kind::Zone => Zone::parse_setting(value).map_err(|_| invalid())?.to_string(),
            Kind::DateStyle => DateStyle::default().apply(current)?.apply(value)?.to_string(),
            Kind::IntervalStyle => IntervalStyle::parse(value)?.to_string(),
            Kind::Encoding => match value.replace(['-', '_', '\''], "").to_ascii_lowercase().as_str() {
                "utf8" | "unicode" => "UTF8".to_owned(),
                // It asks for no conversion.
                "sqlascii" => "SQL_ASCII".to_owned(),
                _ => bail!(FEATURE_NOT_SUPPORTED, "client encoding \"{value}\" is not supported: use UTF8"),
            },
        })
    }
}
