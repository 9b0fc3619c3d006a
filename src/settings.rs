//! The provider's environment variables, read at each open. `docs/configuration.md` lists them.

use std::{ops::RangeInclusive, time::Duration};

/// The value of the variable `name`, if it is set. A bad value is reported and not used.
pub fn number(name: &str, range: RangeInclusive<u32>) -> Option<u32> {
    let text = std::env::var_os(name)?;
    let text = text.to_string_lossy();
    let value = parse(&text).filter(|value| range.contains(value));
    if value.is_none() {
        log::warn!(
            "{name}: {text:?} is not a number from {} to {}; the default is used",
            range.start(),
            range.end()
        );
    }
    value
}

/// The variable `name`, unless it is empty.
pub fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// Whether one of Intel MPI's switches is on.
pub fn is_enabled(variable: &str) -> bool {
    let value = text(variable).unwrap_or_default();
    ["enable", "yes", "on", "1"].contains(&&*value.to_ascii_lowercase())
}

/// The variable `name`, which counts milliseconds.
pub fn duration(name: &str) -> Option<Duration> {
    number(name, 1..=86_400_000).map(|count| Duration::from_millis(count.into()))
}

pub fn milliseconds(name: &str, default: u32) -> Duration {
    duration(name).unwrap_or(Duration::from_millis(default.into()))
}

fn parse(text: &str) -> Option<u32> {
    let text = text.trim();
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_decimal_or_hexadecimal() {
        assert_eq!(super::parse(" 64 "), Some(64));
        assert_eq!(super::parse("0x40"), Some(64));
        for bad in ["", "-1", "64k", "0x", "4294967296"] {
            assert_eq!(super::parse(bad), None, "{bad}");
        }
    }
}
