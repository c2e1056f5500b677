//! Finds the members of an object and the elements of an array, and keeps slices of them.
//!
//! `serde_json`'s `RawValue` would do this, but passes over every value twice, and cannot open one member
//! and keep the next whole.

use std::borrow::Cow;

use bytestring::ByteString;

use super::reader::{Malformed, Reader};
use super::{Json, Object};

// An opened member or element takes far more memory than its shortest text.
const MAX_MEMBERS: usize = 4096;
const MAX_ITEMS: usize = 100_000;

/// Names of members, for each level of nesting.
type Levels<'a> = &'a [&'a [&'a str]];

pub fn object(text: &ByteString, levels: Levels) -> Result<Object, Malformed> {
    let mut remaining = MAX_MEMBERS;
    let object = Reader::read_all(text, |reader| match reader.peek() {
        Some(b'{') => members(reader, text, levels, &mut remaining).map(Some),
        _ => reader.value().map(|_| None),
    });
    object?.ok_or_else(|| Malformed::Shape("it is not an object".into()))
}

pub fn items(text: &ByteString) -> Option<Vec<Json>> {
    let (mut items, mut remaining) = (Vec::new(), MAX_ITEMS);
    let item = |reader: &mut Reader| {
        count_down(&mut remaining)?;
        reader.value().map(|item| items.push(Json::from_valid(text.slice_ref(item))))
    };
    Reader::read_all(text, |reader| reader.items(item)).ok().map(|()| items)
}

/// `part` without a copy, if it is borrowed from `whole`.
#[inline]
pub fn share(whole: &ByteString, part: Cow<str>) -> ByteString {
    match part {
        Cow::Borrowed(text) => whole.slice_ref(text),
        Cow::Owned(text) => text.into(),
    }
}

pub fn split_levels<'a>(levels: Levels<'a>) -> (&'a [&'a str], Levels<'a>) {
    levels.split_first().map_or((&[], &[]), |(here, below)| (here, below))
}

/// The object at which `reader` stands in `text`. `remaining` is how many more members may be kept.
fn members(
    reader: &mut Reader,
    text: &ByteString,
    levels: Levels,
    remaining: &mut usize,
) -> Result<Object, Malformed> {
    let (to_open, below) = split_levels(levels);
    let mut found = Vec::with_capacity(5);
    reader.members(|reader, name| {
        count_down(remaining)?;
        let value = if reader.peek() == Some(b'{') && to_open.contains(&&*name) {
            members(reader, text, below, remaining)?.into()
        } else {
            Json::from_valid(text.slice_ref(reader.value()?))
        };
        found.push((share(text, name), value));
        Ok(())
    })?;
    Ok(Object(found))
}

fn count_down(remaining: &mut usize) -> Result<(), Malformed> {
    let too_many = || Malformed::Shape(format!("it has over {MAX_MEMBERS} members"));
    remaining.checked_sub(1).map(|less| *remaining = less).ok_or_else(too_many)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn every_short_text_is_read_as_serde_json_reads_it() {
        const TOKENS: [&str; 9] = ["{", "}", "[", "]", ",", ":", "\"a\"", "1", " "];
        let mut random = fastrand::Rng::with_seed(7);
        let mut accepted = 0;
        for _ in 0..50_000 {
            let mut tokens = vec![
                "{", "\"a\"", ":", "{", "\"a\"", ":", "[", "1", "]", "}", ",", "\"b\"", ":", "1",
                "}",
            ];
            for _ in 0..random.usize(1..4) {
                let (at, token) =
                    (random.usize(..tokens.len()), TOKENS[random.usize(..TOKENS.len())]);
                tokens.splice(at..at + random.usize(..2), random.bool().then_some(token));
            }
            let text = ByteString::from(tokens.concat());
            let expected = serde_json::from_str::<Value>(&text).ok().filter(Value::is_object);
            let read = object(&text, &[&["a"], &["a"]]).ok();
            accepted += usize::from(read.is_some());
            assert_eq!(read.map(|it| Json::from(it).read().unwrap()), expected, "{text}");
        }
        assert!((1000..49_000).contains(&accepted), "{accepted} were valid");
    }
}
