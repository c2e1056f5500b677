//! Validates JSON without building anything. Each function returns the text after what it has skipped,
//! or `None` if that is not well formed.
//!
//! It accepts exactly what `serde_json` can skip, in about half the instructions. Most of a message is
//! strings, and those are searched 16 bytes at a time.

use smallvec::SmallVec;
use wide::u8x16;

/// Skips one value, of any depth.
#[inline]
pub fn value(text: &[u8]) -> Option<&[u8]> {
    // Most values are strings, which need no record of brackets.
    if let [b'"', inside @ ..] = text { rest_of_string(inside) } else { any_value(text) }
}

fn any_value(mut text: &[u8]) -> Option<&[u8]> {
    // The bracket that will end each open array and object.
    let mut open = SmallVec::<[u8; 16]>::new();
    loop {
        text = match space(text) {
            [b'"', inside @ ..] => rest_of_string(inside)?,
            [bracket @ (b'[' | b'{'), inside @ ..] => {
                let closing = if *bracket == b'[' { b']' } else { b'}' };
                let Some(rest) = punctuation(inside, closing) else {
                    open.push(closing);
                    text = to_value(inside, closing)?;
                    continue;
                };
                rest
            }
            [b't', b'r', b'u', b'e', rest @ ..]
            | [b'f', b'a', b'l', b's', b'e', rest @ ..]
            | [b'n', b'u', b'l', b'l', rest @ ..] => rest,
            other => number(other)?,
        };
        text = loop {
            let Some(&closing) = open.last() else { return Some(text) };
            match punctuation(text, b',') {
                Some(next) => break to_value(next, closing)?,
                None => text = punctuation(text, open.pop()?)?,
            }
        };
    }
}

#[inline]
pub fn space(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = text {
        text = rest;
    }
    text
}

/// Skips white space and then `mark`.
#[inline]
pub fn punctuation(text: &[u8], mark: u8) -> Option<&[u8]> {
    text.strip_prefix(&[mark]).or_else(|| space(text).strip_prefix(&[mark]))
}

/// Skips the characters that stand for themselves in a string: all but `"`, `\` and control characters.
#[inline]
pub fn unescaped(mut text: &[u8]) -> &[u8] {
    while let Some((chunk, rest)) = text.split_first_chunk() {
        let bytes = u8x16::from_array(*chunk);
        let found = bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_le(0x1f);
        match found.to_bitmask() {
            0 => text = rest,
            bits => return &text[bits.trailing_zeros() as usize..],
        }
    }
    &text[text.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()..]
}

/// In an object, a name comes before each value.
fn to_value(text: &[u8], closing: u8) -> Option<&[u8]> {
    match closing {
        b'}' => punctuation(rest_of_string(punctuation(text, b'"')?)?, b':'),
        _ => Some(text),
    }
}

/// Half of a surrogate pair is accepted, because servers send that when they cut a text.
fn rest_of_string(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        text = match unescaped(text) {
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'\\', b'u', rest @ ..] => {
                let (unit, rest) = rest.split_first_chunk::<4>()?;
                unit.iter().all(u8::is_ascii_hexdigit).then_some(rest)?
            }
            _ => return None,
        };
    }
}

fn number(text: &[u8]) -> Option<&[u8]> {
    let mut text = match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', rest @ ..] => rest,
        whole => digits(whole)?,
    };
    if let [b'.', fraction @ ..] = text {
        text = digits(fraction)?;
    }
    match text {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => {
            digits(exponent)
        }
        _ => Some(text),
    }
}

/// Skips one digit or more.
fn digits(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &text[count..])
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    fn is_valid(text: &[u8]) -> bool {
        value(text).is_some_and(|rest| space(rest).is_empty())
    }

    fn assert_agrees_with_serde_json(text: &[u8]) -> bool {
        let expected = serde_json::from_slice::<IgnoredAny>(text).is_ok();
        assert_eq!(is_valid(text), expected, "{}", text.escape_ascii());
        expected
    }

    const SAMPLE: &str = r#" {"a":[0,-1.5e+3,20E1,true,false,null,{},[ ]],"a long name of a member":
        {"é\n":"\"\\\/\b\f\r\t\u00e9\uD83D and more text after it"}} "#;

    #[test]
    fn any_byte_in_any_place_is_judged_as_serde_json_judges_it() {
        for at in 0..SAMPLE.len() {
            let (before, after) = SAMPLE.as_bytes().split_at(at);
            assert_agrees_with_serde_json(before);
            for byte in 0..=u8::MAX {
                assert_agrees_with_serde_json(&[before, &[byte], after].concat());
                assert_agrees_with_serde_json(&[before, &[byte], &after[1..]].concat());
            }
        }
    }

    #[test]
    fn any_run_of_tokens_is_judged_as_serde_json_judges_it() {
        let tokens: Vec<_> = r#"{ } [ ] , : "a" "a": " \ 0 1 - . e + null"#.split(' ').collect();
        let mut random = fastrand::Rng::with_seed(3);
        let mut accepted = 0;
        for _ in 0..100_000 {
            let text: String =
                (0..random.usize(1..7)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            accepted += usize::from(assert_agrees_with_serde_json(text.as_bytes()));
        }
        assert!(accepted > 1000, "{accepted} were valid");
    }

    #[test]
    fn depth_takes_no_stack() {
        let deep = r#"[{"a":"#.repeat(500_000) + "1" + &"}]".repeat(500_000);
        assert!(is_valid(deep.as_bytes()));
        assert!(!is_valid(deep.replacen("}]", "]}", 1).as_bytes()));
    }
}
