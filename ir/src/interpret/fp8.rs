//! The 8-bit float E4M3: a sign, four bits of exponent and three of fraction, with no infinity.

pub const LARGEST: f32 = 448.0;
const LEAST_NORMAL: f32 = 1.0 / 64.0;
const NAN: u8 = 0x7f;

pub fn encode(x: f32) -> u8 {
    if x.is_nan() {
        return NAN;
    }
    let size = x.abs().min(LARGEST);
    let exponent = (size.max(LEAST_NORMAL).to_bits() >> 23) as i32 - 127;
    // A fraction that rounds up to 16 eighths carries into the exponent.
    let eighths = (size * 2f32.powi(3 - exponent)).round_ties_even() as i32;
    (u8::from(x.is_sign_negative()) << 7) | ((exponent + 6) * 8 + eighths) as u8
}

pub fn decode(code: u8) -> f32 {
    let (exponent, fraction) = (code >> 3 & 15, code & 7);
    let eighths = if exponent == 0 { fraction } else { 8 + fraction };
    let size = f32::from(eighths) * 2f32.powi(i32::from(exponent.max(1)) - 10);
    match code {
        _ if code & NAN == NAN => f32::NAN,
        0x80.. => -size,
        _ => size,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_go_to_the_nearest_code_and_ties_to_the_even_one() {
        for code in (0..=255).filter(|code| code & NAN != NAN) {
            assert_eq!(encode(decode(code)), code);
        }
        let cases = [(1.0, 1.0), (17.0, 16.0), (19.0, 20.0), (-1e9, -448.0), (0.001, 1.0 / 512.0)];
        for (number, nearest) in cases {
            assert_eq!(decode(encode(number)), nearest);
        }
        assert!(decode(encode(f32::NAN)).is_nan());
    }
}
