//! Validates JSON in one pass of `serde_json`, and keeps slices of it.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use bytestring::ByteString;
use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Json, Object};

// An opened member or element takes far more memory than its shortest text.
const MOST_MEMBERS: usize = 4096;
const MOST_ITEMS: usize = 100_000;

/// Names of members, for each level of nesting.
type Levels<'a> = &'a [&'a [&'a str]];

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("it is not UTF-8")]
    Encoding,
    #[error("it is not JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("{0}")]
    Shape(String),
}

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        if error.is_data() { Self::Shape(error.to_string()) } else { Self::Syntax(error) }
    }
}

pub fn object(text: &ByteString, levels: Levels) -> Result<Object, Malformed> {
    let mut reader = serde_json::Deserializer::from_str(text);
    // `deserialize_map` would quote a string that stands in the object's place, at any length.
    if text.trim_start().starts_with('"') {
        return Err(Malformed::Shape("it is a string, not an object".into()));
    }
    let room = &Cell::new(MOST_MEMBERS);
    let object = Members { text, levels, room }.deserialize(&mut reader)?;
    reader.end()?;
    Ok(object)
}

pub fn items(text: &ByteString) -> Option<Vec<Json>> {
    serde_json::Deserializer::from_str(text).deserialize_seq(Items(text)).ok()
}

pub fn string(valid: &str) -> Option<Cow<'_, str>> {
    let inside = valid.strip_prefix('"')?.strip_suffix('"')?;
    if memchr::memchr(b'\\', inside.as_bytes()).is_some() {
        serde_json::from_str(valid).ok()
    } else {
        Some(inside.into())
    }
}

pub fn split_levels<'a>(levels: Levels<'a>) -> (&'a [&'a str], Levels<'a>) {
    levels.split_first().map_or((&[], &[]), |(here, below)| (here, below))
}

#[derive(Clone, Copy)]
struct Members<'a> {
    text: &'a ByteString,
    levels: Levels<'a>,
    room: &'a Cell<usize>,
}

impl Members<'_> {
    /// serde cannot peek, but `key` is a slice of the text, so what follows it is at hand.
    fn object_follows(&self, key: &str) -> bool {
        let end = key.as_ptr().addr() - self.text.as_ptr().addr() + key.len();
        self.text[end..].trim_start_matches([':', ' ', '\t', '\r', '\n']).starts_with('{')
    }
}

impl<'a> DeserializeSeed<'a> for Members<'a> {
    type Value = Object;

    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Result<Object, D::Error> {
        reader.deserialize_map(self)
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Object;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("one JSON object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Object, A::Error> {
        let (to_open, levels) = split_levels(self.levels);
        let mut members = Vec::with_capacity(5);
        while let Some(key) = map.next_key::<&RawValue>()? {
            let too_many = || A::Error::custom(format_args!("it has over {MOST_MEMBERS} members"));
            self.room.set(self.room.get().checked_sub(1).ok_or_else(too_many)?);
            let name = match string(key.get()) {
                Some(Cow::Borrowed(name)) => self.text.slice_ref(name),
                Some(Cow::Owned(name)) => name.into(),
                None => return Err(A::Error::custom("a key is not Unicode")),
            };
            let value = if to_open.contains(&&*name) && self.object_follows(key.get()) {
                map.next_value_seed(Self { levels, ..self })?.into()
            } else {
                Json::from_valid(self.text.slice_ref(map.next_value::<&RawValue>()?.get()))
            };
            members.push((name, value));
        }
        Ok(Object(members))
    }
}

struct Items<'a>(&'a ByteString);

impl<'a> Visitor<'a> for Items<'a> {
    type Value = Vec<Json>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Vec<Json>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element::<&RawValue>()? {
            if items.len() == MOST_ITEMS {
                return Err(A::Error::custom("too many elements"));
            }
            items.push(Json::from_valid(self.0.slice_ref(item.get())));
        }
        Ok(items)
    }
}
