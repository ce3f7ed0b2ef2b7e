//! Conversions between day numbers and calendar dates.

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The calendar repeats every 400 years, an era. Counting years from March puts the leap day last.
const ERA_DAYS: i64 = 146_097;
const DAYS_FROM_MARCH_OF_YEAR_ZERO: i64 = 719_468;

/// A calendar date. Months and days count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Civil {
    pub year: i32,
    pub month: u32,
    pub day: u32,
}

impl Civil {
    #[inline]
    pub fn from_days(days: i32) -> Self {
        let days = i64::from(days) + DAYS_FROM_MARCH_OF_YEAR_ZERO;
        let day_of_era = days.rem_euclid(ERA_DAYS) as u32;
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        let months_from_march = (5 * day_of_year + 2) / 153;
        let month = (months_from_march + 2) % 12 + 1;
        Self {
            year: days.div_euclid(ERA_DAYS) as i32 * 400 + year_of_era as i32 + i32::from(month <= 2),
            month,
            day: day_of_year - (153 * months_from_march + 2) / 5 + 1,
        }
    }

    /// The date, if there is such a month and day.
    pub fn new(year: i32, month: i64, day: i64) -> Option<Self> {
        let month = u32::try_from(month).ok().filter(|month| (1..=12).contains(month))?;
        let day = u32::try_from(day).ok().filter(|day| (1..=days_in_month(year, month)).contains(day))?;
        Some(Self { year, month, day })
    }

    pub fn new_year(year: i32) -> Self {
        Self { year, month: 1, day: 1 }
    }

    /// The first day of a month, counted from January of year 0.
    #[inline]
    pub fn from_months(months: i64) -> Self {
        Self { year: months.div_euclid(12) as i32, month: months.rem_euclid(12) as u32 + 1, day: 1 }
    }

    #[inline]
    pub fn months(self) -> i64 {
        i64::from(self.year) * 12 + i64::from(self.month) - 1
    }

    #[inline]
    pub fn days(self) -> i64 {
        let year = i64::from(self.year) - i64::from(self.month <= 2);
        let year_of_era = year.rem_euclid(400);
        let day_of_year = i64::from((153 * ((self.month + 9) % 12) + 2) / 5 + self.day) - 1;
        let day_of_era = year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year;
        year.div_euclid(400) * ERA_DAYS + day_of_era - DAYS_FROM_MARCH_OF_YEAR_ZERO
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - Self::new_year(self.year).days() + 1
    }

    /// Keeps the day, or takes the last one of a shorter month.
    pub fn add_months(self, months: i32) -> Self {
        let first = Self::from_months(self.months() + i64::from(months));
        Self { day: self.day.min(days_in_month(first.year, first.month)), ..first }
    }

    /// The year as it is written, which for years BC is positive too.
    pub fn year_of_era(self) -> i64 {
        if self.year > 0 { self.year.into() } else { 1 - i64::from(self.year) }
    }
}

pub fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// 0 for Sunday to 6 for Saturday.
#[inline]
pub fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// The ISO year and week: a week belongs to the year of its Thursday.
pub fn iso_week(days: i32) -> (i32, i64) {
    let thursday = Civil::from_days(days.saturating_add(3 - weekday(i64::from(days) - 1) as i32));
    (thursday.year, (thursday.day_of_year() + 6) / 7)
}

/// The Monday on which an ISO year begins.
pub fn iso_week_start(year: i32) -> i64 {
    let fourth = Civil { year, month: 1, day: 4 }.days();
    fourth - weekday(fourth - 1)
}
