//! Dates and times in ISO 8601, for the columns that a schema gives such a type.

use arrow_schema::DataType;
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime};

use crate::format::tables::types::nanoseconds_in;

/// The integer that Arrow stores for `text` in a date or a timestamp, if that is exact. A time has
/// an offset just if its type has a zone.
pub(super) fn parse(text: &[u8], data_type: &DataType) -> Option<i64> {
    let text = std::str::from_utf8(text).ok()?;
    let date = || text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0);
    let DataType::Timestamp(unit, zone) = data_type else {
        return Some(date()?.and_utc().timestamp() / (24 * 60 * 60));
    };
    let text = text.replacen(' ', "T", 1);
    let time = match zone {
        Some(_) => text.parse::<DateTime<FixedOffset>>().ok()?.to_utc(),
        None => text.parse::<NaiveDateTime>().ok().or_else(date)?.and_utc(),
    };
    let nanoseconds =
        i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
    let unit = nanoseconds_in(*unit);
    (nanoseconds % unit == 0).then(|| i64::try_from(nanoseconds / unit).ok())?
}
