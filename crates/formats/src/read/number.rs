//! Numbers as exports spell them, read exactly.

use shukei_model::DecimalMark;

/// `digits` × 10^-`places`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Number {
    pub digits: i128,
    pub places: i32,
}

impl Number {
    /// The value in units of 10^-`places`, rounded half away from zero, and whether that changed it.
    #[inline]
    pub fn scaled(self, places: u8) -> Option<(i128, bool)> {
        let shift = i32::from(places) - self.places;
        if shift == 0 || self.digits == 0 {
            return Some((self.digits, false));
        } else if shift > 0 {
            return Some((self.digits.checked_mul(10i128.checked_pow(shift as u32)?)?, false));
        }
        let Some(unit) = 10i128.checked_pow(shift.unsigned_abs()) else { return Some((0, true)) };
        let (whole, rest) = (self.digits / unit, (self.digits % unit).abs());
        Some((whole + i128::from(rest >= unit - rest) * self.digits.signum(), rest != 0))
    }

    pub fn to_float(self) -> f64 {
        format!("{}e{}", self.digits, -self.places).parse().unwrap_or(f64::NAN)
    }
}

/// A number as programs write it (`-12.5`, `1e3`), as its digits and its count of places.
pub fn plain_decimal(text: &str) -> Option<(i128, i32)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.trim_prefix(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let number = assemble(whole.bytes(), fraction)?;
    let sign = if mantissa.starts_with('-') { -1 } else { 1 };
    Some((sign * number.digits, number.places - i32::from(exponent.parse::<i16>().ok()?)))
}

/// Up to 18 digits and nothing else.
#[inline(always)]
pub(super) fn digits(text: &str) -> Option<i64> {
    let bytes = text.as_bytes();
    match bytes.split_last_chunk::<8>() {
        None | Some(([], _)) => few_digits(bytes),
        Some((first, last)) if first.len() <= 8 => {
            Some(few_digits(first)? * 100_000_000 + few_digits(last)?)
        }
        Some(_) => text.parse().ok().filter(|_| bytes.len() <= 18 && bytes[0].is_ascii_digit()),
    }
}

/// One to eight digits, checked and added up as one word. A loop would stumble over each change of length.
#[inline(always)]
fn few_digits(bytes: &[u8]) -> Option<i64> {
    let last = bytes.len().checked_sub(1)?;
    let word = match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((&head, &tail)) => {
            u64::from(u32::from_le_bytes(head))
                | u64::from(u32::from_le_bytes(tail)) << (8 * (last - 3))
        }
        None => {
            [0, last / 2, last].iter().fold(0, |word, &at| word | u64::from(bytes[at]) << (8 * at))
        }
    };
    let word = (word ^ 0x3030_3030_3030_3030) << (8 * (7 - last));
    if (word | word.wrapping_add(0x0606_0606_0606_0606)) & 0xf0f0_f0f0_f0f0_f0f0 != 0 {
        return None;
    }
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(((fours & 0xffff) * 10_000 + (fours >> 32)) as i64)
}

/// The usual case, quickly: up to 18 digits with perhaps a sign and a point. It declines what
/// could be a thousand, such as `1.234`.
#[inline]
pub(super) fn simple(text: &str) -> Option<Number> {
    let (negative, bytes) = match text.as_bytes() {
        [b'-', rest @ ..] => (true, rest),
        bytes => (false, bytes),
    };
    if let [whole @ .., b'.', tenths, hundredths] = bytes
        && whole.len() <= 8
        && let Some((whole, cents)) = few_digits(whole).zip(few_digits(&[*tenths, *hundredths]))
    {
        let digits = i128::from(whole * 100 + cents);
        return Some(Number { digits: if negative { -digits } else { digits }, places: 2 });
    } else if bytes.is_empty() || bytes.len() > 18 {
        return None;
    }
    let (mut digits, mut point) = (0i64, None);
    for (position, &byte) in bytes.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => digits = digits * 10 + i64::from(digit),
            _ if byte == b'.' && point.is_none() && bytes.len() > 1 => point = Some(position),
            _ => return None,
        }
    }
    let places = point.map_or(0, |point| bytes.len() - 1 - point);
    if places == 3 && matches!(point, Some(1..=3)) && bytes[0] != b'0' {
        return None;
    }
    Some(Number {
        digits: i128::from(if negative { -digits } else { digits }),
        places: places as i32,
    })
}

/// Reads `text` as it would be meant where `mark` separates the fraction.
pub(super) fn spelled(text: &str, mark: DecimalMark) -> Option<Number> {
    if text.contains(is_full_width) {
        let narrow =
            |c| if is_full_width(c) { char::from((u32::from(c) - 0xfee0) as u8) } else { c };
        return spelled(&text.chars().map(narrow).collect::<String>(), mark);
    }
    let (negative, body) = undress(text)?;
    let (point, grouping) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (mantissa, exponent) = body.split_once(['e', 'E']).unwrap_or((body, "0"));
    let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    let is_grouping = |c: char| c == grouping || " '’\u{a0}\u{202f}\u{2009}".contains(c);
    if whole.contains(is_grouping) && !well_grouped(whole.split(is_grouping)) {
        return None;
    }
    let number = assemble(whole.split(is_grouping).flat_map(str::bytes), fraction)?;
    Some(Number {
        digits: if negative { -number.digits } else { number.digits },
        places: number.places - i32::from(exponent.parse::<i16>().ok()?),
    })
}

/// The forms of ASCII that Japanese keyboards type.
fn is_full_width(character: char) -> bool {
    ('！'..='～').contains(&character)
}

/// In threes, or in twos before the last three as in India.
fn well_grouped<'a>(mut groups: impl DoubleEndedIterator<Item = &'a str>) -> bool {
    let (first, last) = (groups.next().unwrap_or_default(), groups.next_back().unwrap_or_default());
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && groups.all(|group| group.len() == 3 || (group.len() == 2 && first.len() < 3))
}

fn assemble(whole: impl Iterator<Item = u8>, fraction: &str) -> Option<Number> {
    let (mut number, mut any) = (Number { digits: 0, places: 0 }, false);
    let digit = |byte: u8| byte.is_ascii_digit().then(|| i128::from(byte - b'0'));
    for byte in whole {
        number.digits = number.digits.checked_mul(10)?.checked_add(digit(byte)?)?;
        any = true;
    }
    for byte in fraction.bytes() {
        let digit = digit(byte)?;
        // No column holds more than 38 digits.
        if number.digits < 10i128.pow(37) {
            number = Number { digits: number.digits * 10 + digit, places: number.places + 1 };
        }
        any = true;
    }
    any.then_some(number)
}

const CURRENCY_SIGNS: &str = "$€£¥￥₹₩₫฿₱₺₽₪円元";
const CURRENCY_WORDS: [&str; 20] = [
    "US$", "CA$", "AU$", "NZ$", "HK$", "NT$", "MX$", "JP¥", "CN¥", "A$", "C$", "R$", "S$", "USD",
    "EUR", "GBP", "JPY", "CHF", "kr", "zł",
];

/// The currency that a number is written in, if it names one.
pub(super) fn currency(text: &str) -> Option<&str> {
    let word = CURRENCY_WORDS.into_iter().find(|word| text.contains(word));
    match word.or_else(|| text.matches(|c| CURRENCY_SIGNS.contains(c)).next())? {
        "US$" | "USD" => Some("$"),
        "EUR" => Some("€"),
        "GBP" => Some("£"),
        "￥" | "円" | "JP¥" | "JPY" => Some("¥"),
        other => Some(other),
    }
}

/// Takes off the sign, accountants' brackets, and one percent or currency sign.
fn undress(text: &str) -> Option<(bool, &str)> {
    fn sign(text: &str) -> (Option<bool>, &str) {
        match text.strip_prefix(['-', '−', '+']) {
            Some(rest) => (Some(!text.starts_with('+')), rest.trim_start()),
            None => (None, text),
        }
    }
    fn unit(text: &str) -> &str {
        let is_sign = |c| CURRENCY_SIGNS.contains(c);
        let is_digit = |c: char| c.is_ascii_digit();
        if text.starts_with(is_digit) && text.ends_with(is_digit) {
            return text;
        }
        (CURRENCY_WORDS.iter().find_map(|word| text.strip_prefix(word).or(text.strip_suffix(word))))
            .or(text.strip_prefix(is_sign))
            .or(text.strip_suffix(is_sign))
            .or(text.strip_suffix(['%', '％']))
            .map_or(text, str::trim)
    }
    let (before, rest) = sign(text.trim());
    let rest = unit(rest);
    if let Some(inner) = rest.strip_circumfix('(', ')') {
        return before.is_none().then_some((true, unit(inner)));
    }
    match (before, sign(rest)) {
        (Some(_), (Some(_), _)) => None,
        (before, (after, body)) => Some((before.or(after) == Some(true), body)),
    }
}

#[cfg(test)]
mod tests {
    use DecimalMark::{Comma, Point};

    use super::*;

    fn cents(text: &str, mark: DecimalMark) -> Option<i128> {
        Some(spelled(text, mark)?.scaled(2)?.0)
    }

    #[test]
    fn dressed_numbers_keep_their_value() {
        for text in ["-1234.5", "-$1,234.50", "$-1,234.50", "($1,234.50)", "−1 234.5", "-1.2345e3"]
        {
            assert_eq!(cents(text, Point), Some(-123_450), "{text}");
        }
        for text in ["1.234,50 €", "1234,5", "1\u{a0}234,50", "1234,5%"] {
            assert_eq!(cents(text, Comma), Some(123_450), "{text}");
        }
        assert_eq!(cents("₹1,23,456", Point), Some(12_345_600));
    }

    #[test]
    fn what_is_not_a_number_is_not_read_as_one() {
        for text in ["< 10%", "1,5", "12,34", "0,123", "1.2.3", "$", ".", "--5", "1e", "5 6", "e5"]
        {
            assert_eq!(cents(text, Point), None, "{text}");
        }
    }

    #[test]
    fn the_quick_reading_of_digits_agrees_with_the_standard_one() {
        let long = "987654321098765432";
        for text in (0..=long.len()).map(|length| &long[..length]).chain(["99999999"]) {
            assert_eq!(digits(text), text.parse().ok(), "{text}");
            for (at, wrong) in
                (0..text.len()).flat_map(|at| ["/", ":", " ", "p", "é"].map(|wrong| (at, wrong)))
            {
                assert_eq!(digits(&format!("{}{wrong}{}", &text[..at], &text[at + 1..])), None);
            }
        }
        assert_eq!(digits("9999999999999999999"), None);
    }

    #[test]
    fn halves_round_away_from_zero() {
        assert_eq!(cents("0.005", Point), Some(1));
        assert_eq!(cents("-0.005", Point), Some(-1));
        assert_eq!(cents("0.00499999999999999999999999999999999999999999", Point), Some(0));
    }
}
