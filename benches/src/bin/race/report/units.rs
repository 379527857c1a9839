//! Numbers as the tables print them.

/// Rounds to three significant digits, which is more than the noise allows, and groups thousands.
pub fn significant(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let magnitude = |value: f64| value.abs().log10().floor() as i32;
    let step = 10f64.powi(magnitude(value) - 2);
    let rounded = (value / step).round() * step;
    let decimals = (2 - magnitude(rounded)).max(0) as usize;
    let mut text = format!("{rounded:.decimals$}");
    if decimals == 0 {
        let first_digit = usize::from(value < 0.0);
        for position in (first_digit + 1..=text.len() - 3).rev().step_by(3) {
            text.insert(position, ',');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::significant;

    #[test]
    fn figures_keep_three_digits_and_group_their_thousands() {
        let cases = [
            (0.0, "0"),
            (0.031_26, "0.0313"),
            (2.0, "2.00"),
            (99.96, "100"),
            (999.6, "1,000"),
            (-123_456.0, "-123,000"),
            (1_754_321.0, "1,750,000"),
        ];
        for (value, expected) in cases {
            assert_eq!(significant(value), expected);
        }
    }
}
