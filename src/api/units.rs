//! Moments, lengths of time and sizes: exact inside, strings in the API, forgiving on the command line.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnitError {
    #[error("{0} has no unit; write {0}h for hours, {0}m for minutes or {0}d for days")]
    BareSpan(String),
    #[error("{0:?} is not a length of time; write it like 90m, 4h, 1h30m or 2d")]
    Span(String),
    #[error("{0} has no unit; write {0}Gi or {0}Mi")]
    BareSize(String),
    #[error("{0:?} is not a size; write it like 512Mi, 64Gi or 1Ti")]
    Size(String),
}

/// Seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_second(self.0).unwrap_or(if self.0 < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        })
    }

    /// How long to sleep to wake just after this moment.
    pub fn remaining(self) -> std::time::Duration {
        self.timestamp()
            .duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default()
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_second())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl FromStr for Time {
    type Err = jiff::Error;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<Timestamp>().map(Self::from)
    }
}

/// A length of time in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub i64);

impl Span {
    pub const fn minutes(minutes: i64) -> Self {
        Self(minutes * 60)
    }

    pub const fn hours(hours: i64) -> Self {
        Self::minutes(hours * 60)
    }

    pub const fn days(days: i64) -> Self {
        Self::hours(days * 24)
    }

    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_secs(self.0.max(0).unsigned_abs())
    }

    /// Without the detail that nobody plans by: 3h59m58s is 4h.
    pub fn rounded(self) -> Self {
        let unit = match self.0 {
            ..120 => 1,
            120..86_400 => 60,
            _ => 3600,
        };
        Self((self.0 + unit / 2) / unit * unit)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut rest = self.0;
        if rest <= 0 {
            return f.write_str("0s");
        }
        // The schema allows each unit only so many digits, so what is too much for one goes to the next.
        for (seconds, unit, most) in [
            (86_400, 'd', 9_999),
            (3600, 'h', 99_999),
            (60, 'm', 9_999_999),
            (1, 's', i64::MAX),
        ] {
            let number = most.min(rest / seconds);
            if number > 0 {
                write!(f, "{number}{unit}")?;
                rest -= number * seconds;
            }
        }
        Ok(())
    }
}

impl FromStr for Span {
    type Err = UnitError;
    fn from_str(text: &str) -> Result<Self, UnitError> {
        let text = text.trim();
        if text
            .parse::<f64>()
            .is_ok_and(|number| number.is_finite() && number > 0.0)
        {
            return Err(UnitError::BareSpan(text.into()));
        }
        // humantime panics on a sum at the very end of its range, which this keeps out of reach.
        if text.len() > 64
            || text
                .split(|c: char| c.is_alphabetic() || c == '.')
                .any(|number| number.matches(char::is_numeric).count() > 10)
        {
            return Err(UnitError::Span(text.into()));
        }
        // In lower case, since `90M` would be months.
        humantime::parse_duration(&text.to_lowercase())
            .ok()
            .and_then(|duration| i64::try_from(duration.as_secs()).ok())
            .filter(|&seconds| seconds < Self::days(100_000).0)
            .map(Self)
            .ok_or_else(|| UnitError::Span(text.into()))
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

/// An amount of memory or disk, in mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub i64);

pub const MEBIBYTE: i64 = 1 << 20;

impl Size {
    pub const fn gibibytes(gibibytes: i64) -> Self {
        Self(gibibytes * 1024)
    }

    /// Without the last mebibytes of a size that was computed rather than chosen.
    pub fn rounded_down(self) -> Self {
        Self(if self.0 > 4096 {
            self.0 / 1024 * 1024
        } else {
            self.0
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.max(0) {
            // The schema allows five digits of gibibytes.
            mebibytes if mebibytes % 1024 == 0 && mebibytes / 1024 <= 99_999 => {
                write!(f, "{}Gi", mebibytes / 1024)
            }
            mebibytes => write!(f, "{mebibytes}Mi"),
        }
    }
}

impl FromStr for Size {
    type Err = UnitError;
    /// `64G`, `64GB` and `64Gi` are all gibibytes, as on a memory module's label.
    fn from_str(text: &str) -> Result<Self, UnitError> {
        let text = text.trim();
        let (number, unit) = split_number(text);
        let mebibytes = match unit.trim().to_lowercase().as_str() {
            "" if scale(number, 1, 1).is_some() => return Err(UnitError::BareSize(text.into())),
            "m" | "mb" | "mi" | "mib" => scale(number, 1, 1),
            "g" | "gb" | "gi" | "gib" => scale(number, 1 << 10, 1),
            "t" | "tb" | "ti" | "tib" => scale(number, 1 << 20, 1),
            _ => None,
        };
        mebibytes
            .filter(|&size| size < 1_000_000_000)
            .map(Self)
            .ok_or_else(|| UnitError::Size(text.into()))
    }
}

/// A size that is stored as an empty string where there is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SizeLimit(pub Option<Size>);

impl fmt::Display for SizeLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.map_or(Ok(()), |size| size.fmt(f))
    }
}

impl FromStr for SizeLimit {
    type Err = UnitError;
    fn from_str(text: &str) -> Result<Self, UnitError> {
        let size: Option<Size> = (!text.is_empty()).then(|| text.parse()).transpose()?;
        Ok(Self(size.filter(|size| size.0 > 0)))
    }
}

/// A Kubernetes quantity (`100m`, `1.5Gi`, `1e3`) times `multiplier`, rounded up.
pub fn quantity(text: &str, multiplier: i128) -> Option<i64> {
    let (number, unit) = split_number(text);
    let power = |letter: &str| {
        ["k", "M", "G", "T", "P", "E"]
            .iter()
            .position(|&known| known == letter)
    };
    let (up, down) = match unit {
        "" => (1, 1),
        "m" => (1, 1000),
        "u" => (1, 1_000_000),
        "n" => (1, 1_000_000_000),
        "Ki" => (1024, 1),
        _ => match (unit.strip_suffix('i').and_then(power), power(unit)) {
            (Some(binary), _) => (1024_i128.pow(binary as u32 + 1), 1),
            (_, Some(decimal)) => (1000_i128.pow(decimal as u32 + 1), 1),
            _ => (
                10_i128.checked_pow(unit.strip_prefix(['e', 'E'])?.parse().ok()?)?,
                1,
            ),
        },
    };
    scale(number, up.checked_mul(multiplier)?, down)
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    )
}

fn scale(decimal: &str, up: i128, down: i128) -> Option<i64> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let down = down.checked_mul(10_i128.checked_pow(fraction.len().try_into().ok()?)?)?;
    (digits.checked_mul(up)?.checked_add(down - 1)? / down)
        .try_into()
        .ok()
}

macro_rules! stored_as_string {
    ($type:ident, $schema:tt) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

// The patterns admit only what parses, so that no stored object is unreadable. What they admit is also printed in a
// form that they admit, so that no status which repeats a request is refused.
stored_as_string!(Time, {
    "type": "string",
    "format": "date-time",
    "maxLength": 40,
    "pattern": r"^[12][0-9]{3}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$"
});
stored_as_string!(Span, {
    "type": "string",
    "minLength": 2,
    "maxLength": 32,
    "pattern": "^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,8}s)?$"
});
stored_as_string!(Size, {
    "type": "string",
    "maxLength": 16,
    "pattern": format!("^{SIZE}$")
});
stored_as_string!(SizeLimit, {
    "type": "string",
    "maxLength": 16,
    "pattern": format!("^{SIZE}?$")
});
const SIZE: &str =
    r"(([0-9]{1,8}|10[0-4][0-9]{6})Mi|[0-9]{1,5}(\.[0-9]{1,3})?Gi|[0-9]{1,2}(\.[0-9]{1,3})?Ti)";

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spans_are_read_as_people_write_them() {
        for (text, seconds) in [
            ("90s", 90),
            ("1h30m", 5400),
            ("1.5h", 5400),
            ("4 hours", 14_400),
            ("90M", 5400),
            ("2d", 172_800),
        ] {
            assert_eq!(text.parse(), Ok(Span(seconds)), "{text}");
        }
        assert_eq!("4".parse::<Span>(), Err(UnitError::BareSpan("4".into())));
        for text in [
            "",
            "-1h",
            "2d junk",
            "inf",
            "99999999999999999999h",
            "18446744073709551615s1000000000ns",
        ] {
            assert_eq!(text.parse::<Span>(), Err(UnitError::Span(text.into())));
        }
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["64G", "64GB", "64Gi", "64 GiB", "65536Mi", "0.0625Ti"] {
            assert_eq!(text.parse(), Ok(Size::gibibytes(64)), "{text}");
        }
        assert_eq!("64".parse::<Size>(), Err(UnitError::BareSize("64".into())));
        for text in ["", "Gi", "1.2.3Gi", "-1Gi", "64 bananas"] {
            assert_eq!(text.parse::<Size>(), Err(UnitError::Size(text.into())));
        }
    }

    #[test]
    fn the_largest_values_that_the_schema_admits_are_printed_in_a_form_that_it_admits() {
        fn check<T: JsonSchema + FromStr<Err = UnitError> + Serialize>(texts: &[&str]) {
            let schema = schemars::schema_for!(T).to_value();
            for &text in texts {
                let printed = serde_json::json!(text.parse::<T>().unwrap());
                assert!(
                    jsonschema::is_valid(&schema, &text.into())
                        && jsonschema::is_valid(&schema, &printed),
                    "{text} as {printed}"
                );
            }
        }
        check::<Size>(&[
            "98Ti",
            "99.999Ti",
            "99999.5Gi",
            "99999.999Gi",
            "99999999Mi",
            "104999999Mi",
            "104857600Mi",
        ]);
        check::<Span>(&["9999d24h", "9999d99999h9999999m99999999s", "99999999s"]);
    }

    #[test]
    fn kubernetes_quantities_keep_their_fractions() {
        assert_eq!(quantity("1.5Gi", 1), Some(3 << 29));
        assert_eq!(quantity("35M", 1), Some(35_000_000));
        assert_eq!(quantity("1056561Ki", 1), Some(1_056_561 * 1024));
        assert_eq!(quantity("127500m", 1000), Some(127_500));
        assert_eq!(quantity("1e3", 1), Some(1000));
        assert_eq!(quantity("Gi", 1), None);
    }

    proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn what_is_printed_reads_back(number in 0..99_999_999_i64) {
            prop_assert_eq!(Span(number).to_string().parse(), Ok(Span(number)));
            prop_assert_eq!(Size(number).to_string().parse(), Ok(Size(number)));
        }

        #[test]
        fn no_text_gives_a_negative_amount(text in "[-0-9.eEGiMmhdsny é]{0,45}") {
            prop_assert!(text.parse::<Span>().map_or(true, |span| span.0 >= 0));
            prop_assert!(text.parse::<Size>().map_or(true, |size| size.0 >= 0));
            prop_assert!(quantity(&text, 1000).is_none_or(|amount| amount >= 0));
        }
    }
}
