//! Numbers in the text of a JSON document.

/// The text with each number spelled anew. It need not be a valid document.
pub fn respell_numbers(text: &str, mut respell: impl FnMut(&str) -> Option<String>) -> String {
    let (mut spelled, mut rest, mut is_in_string) = (String::new(), text, false);
    while let Some(first) = rest.chars().next() {
        let is_number = !is_in_string && matches!(first, '-' | '0'..='9');
        let length = match first {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            _ if is_number => rest
                .find(|letter: char| !letter.is_ascii_digit() && !"+-.eE".contains(letter))
                .unwrap_or(rest.len()),
            other => other.len_utf8(),
        };
        let (part, after) = rest.split_at(length);
        is_in_string ^= first == '"';
        let other = is_number.then(|| respell(part)).flatten();
        spelled += other.as_deref().unwrap_or(part);
        rest = after;
    }
    spelled
}

/// The double that MySQL makes of a valid number. Its parser, RapidJSON, rounds at each digit that no
/// longer fits an integer and again at the exponent, so this is not always the nearest one.
pub fn read_as_mysql(number: &str) -> f64 {
    const DIGITS_MAX: usize = 17;
    let digits = |text: &str| Vec::from_iter(text.bytes().map(|digit| digit - b'0'));
    let is_negative = number.starts_with('-');
    let unsigned = &number[usize::from(is_negative)..];
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (whole, fraction) = (digits(whole), digits(fraction));
    let (mut whole, mut fraction) = (&whole[..], &fraction[..]);

    let exact_max = if is_negative { 1 << 63 } else { u64::MAX };
    // The first digit is not counted.
    let (mut exact, mut counted, mut places) = (u64::from(whole[0]), 0, 0);
    whole = &whole[1..];
    while let [digit, rest @ ..] = whole
        && let Some(next) =
            (exact.checked_mul(10)).and_then(|tens| tens.checked_add((*digit).into()))
        && next <= exact_max
    {
        (exact, whole, counted) = (next, rest, counted + 1);
    }
    while let [digit, rest @ ..] = fraction
        && whole.is_empty()
        && exact < 1 << f64::MANTISSA_DIGITS
    {
        (exact, fraction, places) = (exact * 10 + u64::from(*digit), rest, places + 1);
        counted += usize::from(exact != 0);
    }
    let fraction = &fraction[..fraction.len().min(DIGITS_MAX.saturating_sub(counted))];
    let append = |value: f64, digit: &u8| value * 10.0 + f64::from(*digit);
    let value = whole.iter().chain(fraction).fold(exact as f64, append);

    let exponent = exponent.parse().unwrap_or(f64::NAN) - (places + fraction.len()) as f64;
    let least = -f64::from(f64::MAX_10_EXP);
    let value = match exponent < least {
        true => shift(shift(value, least), exponent - least),
        false => shift(value, exponent),
    };
    if is_negative { -value } else { value }
}

fn shift(value: f64, exponent: f64) -> f64 {
    // `powi` is not exact.
    let power = format!("1e{}", exponent.abs())
        .parse()
        .unwrap_or(f64::INFINITY);
    if exponent < 0.0 {
        value / power
    } else {
        value * power
    }
}
