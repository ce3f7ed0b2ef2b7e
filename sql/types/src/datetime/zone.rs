//! Time zones: names, offsets, and conversion between instants and local time.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz, TzOffset};
use serde::{Deserialize, Serialize};

use super::{Civil, DAY, SECOND, date_of, days_in_month, is_finite, weekday, write_offset};
use crate::{Error, Result, error};

/// Abbreviations with their minutes east of Greenwich. In a timestamp they win over zones of the same name.
#[rustfmt::skip]
const ABBREVIATIONS: &[(&str, i32)] = &[
    ("z", 0), ("zulu", 0), ("ut", 0), ("utc", 0), ("gmt", 0), ("wet", 0), ("west", 60), ("bst", 60), ("cet", 60),
    ("cest", 120), ("met", 60), ("mest", 120), ("mez", 60), ("mesz", 120), ("wat", 60), ("eet", 120), ("eest", 180),
    ("ist", 120), ("idt", 180), ("sast", 120), ("msk", 180), ("eat", 180), ("pkt", 300), ("ict", 420), ("hkt", 480),
    ("sgt", 480), ("pht", 480), ("awst", 480), ("jst", 540), ("kst", 540), ("acst", 570), ("acdt", 630), ("aest", 600),
    ("aedt", 660), ("nzst", 720), ("nzdt", 780), ("brt", -180), ("art", -180), ("nst", -210), ("ndt", -150),
    ("ast", -240), ("adt", -180), ("est", -300), ("edt", -240), ("cst", -360), ("cdt", -300), ("mst", -420),
    ("mdt", -360), ("pst", -480), ("pdt", -420), ("akst", -540), ("akdt", -480), ("hst", -600),
    ("uct", 0), ("msd", 240), ("mut", 240), ("irt", 210), ("aft", 270), ("uzt", 300), ("npt", 345),
    ("bdt", 360), ("almt", 360), ("mmt", 390), ("cct", 480), ("myt", 480), ("bnt", 480), ("ulat", 480), ("kdt", 600),
    ("pgt", 600), ("fjt", 720), ("nzt", 720), ("bra", -180), ("brst", -120), ("uyt", -180), ("clt", -240), ("clst", -180),
    ("bot", -240), ("vet", -240), ("cot", -300), ("pet", -300),
];

const OFFSET_HOURS_MAX: i32 = 167;
/// The zone database lists transitions up to a year a little after this one.
const LISTED_YEAR_MAX: i32 = 2095;

static ZONES_BY_NAME: LazyLock<HashMap<String, Zone>> = LazyLock::new(|| {
    let zone = |(index, tz): (usize, &Tz)| {
        let name = tz.name().to_ascii_lowercase();
        let never_changes = name.starts_with("etc/") || name.starts_with("gmt") || matches!(&*name, "utc" | "uct");
        let fixed = never_changes.then(|| rule_at(*tz, 0).fix().local_minus_utc());
        (name, Zone { named: Some(index as u16), fixed })
    };
    let mut zones: HashMap<_, _> = TZ_VARIANTS.iter().enumerate().map(zone).collect();
    zones.insert("utc".into(), Zone::UTC);
    zones
});

/// A zone of the IANA database, or a fixed offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone {
    /// An index into `TZ_VARIANTS`.
    named: Option<u16>,
    /// Seconds east of Greenwich, if that never changes.
    fixed: Option<i32>,
}

impl Zone {
    pub const UTC: Zone = Zone::fixed(0);

    pub const fn fixed(seconds_east: i32) -> Self {
        Self { named: None, fixed: Some(seconds_east) }
    }

    /// An abbreviation, an IANA name or a POSIX offset, in which `+03` lies *west* of Greenwich.
    pub fn parse(name: &str) -> Result<Self> {
        let abbreviation = ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        abbreviation.map_or_else(|| Self::parse_name(name), |(_, minutes)| Ok(Self::fixed(minutes * 60)))
    }

    /// An IANA name or a POSIX offset.
    pub fn parse_name(name: &str) -> Result<Self> {
        let zone = ZONES_BY_NAME.get(&name.to_ascii_lowercase()).copied().or_else(|| Self::parse_posix(name));
        zone.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"))
    }

    /// A value of the `TimeZone` setting, in which a plain number is hours *east* of Greenwich.
    pub fn parse_setting(setting: &str) -> Result<Self> {
        match setting.parse::<f64>() {
            Ok(hours) if hours.abs() <= OFFSET_HOURS_MAX.into() => Ok(Self::fixed((hours * 3600.0) as i32)),
            _ => Self::parse_name(setting).map_err(|_| {
                error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"TimeZone\": \"{setting}\"")
            }),
        }
    }

    fn parse_posix(name: &str) -> Option<Self> {
        let offset = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        let mut parts = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':');
        let mut seconds = 0;
        for (part, (unit, max)) in parts.by_ref().take(3).zip([(3600, OFFSET_HOURS_MAX), (60, 59), (1, 59)]) {
            seconds += unit * part.parse::<i32>().ok().filter(|value| (0..=max).contains(value))?;
        }
        parts.next().is_none().then(|| Self::fixed(if offset.starts_with('-') { seconds } else { -seconds }))
    }

    /// Every zone of the IANA database.
    pub fn all() -> impl Iterator<Item = Zone> {
        TZ_VARIANTS.iter().filter_map(|tz| Self::parse_name(tz.name()).ok())
    }

    fn rules(self) -> Option<Tz> {
        self.named.map(|index| TZ_VARIANTS[usize::from(index)])
    }

    /// Seconds east of Greenwich, if that never changes.
    #[inline]
    pub fn fixed_offset(self) -> Option<i32> {
        self.fixed
    }

    /// Seconds east of Greenwich at an instant.
    #[inline]
    pub fn offset_at(self, instant: i64) -> i32 {
        self.fixed.unwrap_or_else(|| self.rules().map_or(0, |tz| rule_at(tz, instant).fix().local_minus_utc()))
    }

    /// The name of the offset at an instant, such as `CEST` or `+03`.
    pub fn abbreviation(self, instant: i64) -> String {
        match self.rules() {
            Some(tz) => rule_at(tz, instant).to_string(),
            None if self == Self::UTC => "UTC".into(),
            None => offset_text(self.offset_at(instant)),
        }
    }

    pub fn to_local(self, instant: i64) -> i64 {
        self.clock().to_local(instant)
    }

    pub fn to_instant(self, local: i64) -> i64 {
        self.clock().to_instant(local)
    }

    /// A converter for many values.
    pub fn clock(self) -> ZoneClock {
        let (steady, offset) = match self.fixed {
            Some(offset) => ((i64::MIN, i64::MAX), offset),
            None => ((0, -1), 0),
        };
        ZoneClock { zone: self, steady, offset: i64::from(offset) * SECOND }
    }
}

fn rule_at(tz: Tz, instant: i64) -> TzOffset {
    let year = Civil::from_days(date_of(instant)).year.max(1);
    let mut seconds = instant.div_euclid(SECOND).max(Civil::new_year(1).days() * (DAY / SECOND));
    if year > LISTED_YEAR_MAX {
        // Daylight saving goes on for ever, as in the latest listed year with the same calendar.
        let calendar = |year| (weekday(Civil::new_year(year).days()), days_in_month(year, 2));
        let listed = (1..=LISTED_YEAR_MAX).rfind(|listed| calendar(*listed) == calendar(year)).unwrap_or(year);
        seconds -= (Civil::new_year(year).days() - Civil::new_year(listed).days()) * (DAY / SECOND);
    }
    tz.offset_from_utc_datetime(&DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc())
}

fn offset_text(seconds_east: i32) -> String {
    let mut text = Vec::new();
    write_offset(seconds_east, false, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.rules(), self.offset_at(0)) {
            (Some(tz), _) => f.write_str(tz.name()),
            (None, 0) => f.write_str("UTC"),
            (None, offset) => write!(f, "<{}>{}", offset_text(offset), offset_text(-offset)),
        }
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.to_string()
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::parse_name(&name)
    }
}

/// Converts between instants and local time, and remembers a span of instants over which the offset holds.
/// The infinities convert to themselves.
#[derive(Debug, Clone)]
pub struct ZoneClock {
    zone: Zone,
    steady: (i64, i64),
    offset: i64,
}

impl ZoneClock {
    /// Microseconds east of Greenwich at an instant.
    #[inline]
    pub fn offset_at(&mut self, instant: i64) -> i64 {
        if instant < self.steady.0 || instant > self.steady.1 {
            self.look_up(instant);
        }
        self.offset
    }

    fn look_up(&mut self, instant: i64) {
        // No zone changes its offset and changes it back within this time.
        const REACH: i64 = 2 * DAY;
        let offset = self.zone.offset_at(instant);
        let reach = |edge: i64| if self.zone.offset_at(edge) == offset { edge } else { instant };
        self.steady = (reach(instant.saturating_sub(REACH)), reach(instant.saturating_add(REACH)));
        self.offset = i64::from(offset) * SECOND;
    }

    #[inline]
    pub fn to_local(&mut self, instant: i64) -> i64 {
        if is_finite(instant) { instant.saturating_add(self.offset_at(instant)) } else { instant }
    }

    /// A skipped time is read with the offset before the change, and a repeated one with the offset after it.
    #[inline]
    pub fn to_instant(&mut self, local: i64) -> i64 {
        if !is_finite(local) {
            return local;
        }
        let (before, after) = (self.offset_at(local.saturating_sub(DAY)), self.offset_at(local.saturating_add(DAY)));
        let is_after = before == after || self.offset_at(local.saturating_sub(after)) == after;
        local.saturating_sub(if is_after { after } else { before })
    }
}
