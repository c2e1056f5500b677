//! JSON that is opened only as far as valetkey reads it.
//!
//! Everything else stays the text that it arrived as, so unknown fields, key order and 23-digit
//! integers pass unchanged, and a large result is never copied or built into a tree.

mod read;
mod reader;
mod skip;
mod write;

use std::borrow::Cow;
use std::ops::Range;

use bytestring::ByteString;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::reader::{Malformed, Reader};
pub use self::write::Encoded;
use crate::secret::Redactor;

/// A valid JSON value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(Repr);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Repr {
    Text(ByteString),
    Open(Object),
}

/// The members of a JSON object, in order, with any duplicates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object(Vec<(ByteString, Json)>);

impl Json {
    pub fn of(value: impl Serialize) -> Self {
        serde_json::to_string(&value).map_or(Self::NULL, Self::from_valid)
    }

    pub fn parse(text: &str) -> Option<Self> {
        Reader::read_all(text, Reader::value).ok().map(Self::from_valid)
    }

    /// An array whose elements come in pieces, which together must be valid JSON.
    pub fn array<'a, const N: usize>(items: impl Iterator<Item = [&'a str; N]> + Clone) -> Self {
        let size: usize = items.clone().flatten().map(|piece| piece.len() + 1).sum();
        let mut text = String::with_capacity(size + 2);
        text.push('[');
        for (index, pieces) in items.enumerate() {
            text.push_str(if index > 0 { "," } else { "" });
            text.extend(pieces);
        }
        Self::from_valid(text + "]")
    }

    pub const NULL: Self = Self::literal("null");

    pub const fn literal(valid: &'static str) -> Self {
        Self(Repr::Text(ByteString::from_static(valid)))
    }

    /// The caller vouches that `text` is one JSON value.
    pub fn from_valid(text: impl Into<ByteString>) -> Self {
        Self(Repr::Text(text.into()))
    }

    /// The value as JSON text.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.0 {
            Repr::Text(text) => Cow::Borrowed(text),
            Repr::Open(object) => Cow::Owned(object.to_string()),
        }
    }

    /// Like [`Self::text`], but the result shares the bytes and borrows nothing.
    pub fn to_shared_text(&self) -> ByteString {
        match &self.0 {
            Repr::Text(text) => text.clone(),
            Repr::Open(object) => object.to_string().into(),
        }
    }

    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        match &self.0 {
            Repr::Text(text) => reader::string(text),
            Repr::Open(_) => None,
        }
    }

    /// Like [`Self::as_str`], but the result shares the bytes and borrows nothing.
    pub fn to_shared_str(&self) -> Option<ByteString> {
        match &self.0 {
            Repr::Text(text) => Some(read::share(text, reader::string(text)?)),
            Repr::Open(_) => None,
        }
    }

    /// For small values only: this builds all of `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.text()).ok()
    }

    pub fn is_true(&self) -> bool {
        matches!(&self.0, Repr::Text(text) if text == "true")
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.0, Repr::Text(text) if text == "null")
    }

    pub fn is_object(&self) -> bool {
        !matches!(&self.0, Repr::Text(text) if !text.starts_with('{'))
    }

    /// The members, if this is an object of a sane size.
    pub fn to_object(&self) -> Option<Object> {
        match &self.0 {
            Repr::Text(text) => read::object(text, &[]).ok(),
            Repr::Open(object) => Some(object.clone()),
        }
    }

    /// The elements, if this is an array of a sane size.
    pub fn to_items(&self) -> Option<Vec<Json>> {
        match &self.0 {
            Repr::Text(text) => read::items(text),
            Repr::Open(_) => None,
        }
    }

    /// A copy that does not keep the whole message in memory, as a clone does.
    pub fn detached(&self) -> Self {
        Self::from_valid(self.to_string())
    }

    /// The members, if the object has been opened already.
    pub fn as_open(&self) -> Option<&Object> {
        match &self.0 {
            Repr::Open(object) => Some(object),
            Repr::Text(_) => None,
        }
    }

    fn open(&mut self) -> Option<&mut Object> {
        if let Repr::Text(_) = self.0 {
            self.0 = Repr::Open(self.to_object()?);
        }
        match &mut self.0 {
            Repr::Open(object) => Some(object),
            Repr::Text(_) => None,
        }
    }

    fn redact(&mut self, redactor: &Redactor, spared: &[&[&str]]) -> usize {
        let text = match &mut self.0 {
            Repr::Open(object) => return object.redact(redactor, spared),
            Repr::Text(text) => text,
        };
        let Some((clean, count)) = redactor.redact_json(text.as_bytes()) else { return 0 };
        *self = String::from_utf8(clean).map_or(Self::NULL, Self::from_valid);
        count
    }
}

impl Object {
    /// Opens one level of `text`.
    pub fn parse(text: impl Into<ByteString>) -> Result<Self, Malformed> {
        read::object(&text.into(), &[])
    }

    /// Also opens the members named in `levels[0]`, within them those in `levels[1]`, and so on.
    pub fn parse_opening(text: &ByteString, levels: &[&[&str]]) -> Result<Self, Malformed> {
        read::object(text, levels)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    pub fn get(&self, name: &str) -> Option<&Json> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn get_str(&self, name: &str) -> Option<Cow<'_, str>> {
        self.get(name)?.as_str()
    }

    pub fn get_object(&self, name: &str) -> Option<Object> {
        self.get(name)?.to_object()
    }

    /// Where the value of `name` stands in `source`, the text that this object was read from.
    pub fn range_of(&self, name: &str, source: &str) -> Option<Range<usize>> {
        let Repr::Text(value) = &self.get(name)?.0 else { return None };
        let start = source.as_bytes().element_offset(value.as_bytes().first()?)?;
        Some(start..start + value.len())
    }

    /// The member `name`, opened for change, if it is an object.
    pub fn object_mut(&mut self, name: &str) -> Option<&mut Object> {
        self.0.iter_mut().find(|(own, _)| own == name)?.1.open()
    }

    /// Changes the object `name`, which is made empty first if it is missing or no object.
    pub fn edit(&mut self, name: &'static str, change: impl FnOnce(&mut Object)) {
        if let Some(object) = self.object_mut(name) {
            return change(object);
        }
        let mut object = Object::default();
        change(&mut object);
        self.set(name, object);
    }

    /// Replaces a member in its place, or adds it at the end.
    pub fn set(&mut self, name: &'static str, value: impl Into<Json>) {
        let Some(place) = self.0.iter().position(|(own, _)| own == name) else {
            return self.0.push((ByteString::from_static(name), value.into()));
        };
        self.0[place].1 = value.into();
        // A reader that takes the last of two would otherwise see the old value.
        self.0.extract_if(place + 1.., |(own, _)| own == name).for_each(drop);
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Into<Json>) -> Self {
        self.set(name, value);
        self
    }

    pub fn remove(&mut self, name: &str) -> Option<Json> {
        self.0
            .extract_if(.., |(own, _)| own == name)
            .map(|(_, value)| value)
            .reduce(|first, _| first)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Json) -> bool) {
        self.0.retain(|(name, value)| keep(name, value));
    }

    /// Replaces secrets and returns their number. `spared` names members to skip, level by level.
    pub fn redact(&mut self, redactor: &Redactor, spared: &[&[&str]]) -> usize {
        let (here, below) = read::split_levels(spared);
        let mut count = 0;
        for (name, value) in self.0.iter_mut().filter(|(name, _)| !here.contains(&&**name)) {
            if let Cow::Owned(clean) = redactor.redact_text(name) {
                *name = clean.into();
                count += 1;
            }
            count += value.redact(redactor, below);
        }
        count
    }
}

impl<Name: Into<ByteString>> FromIterator<(Name, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (Name, Json)>>(members: I) -> Self {
        Self(members.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        Self(Repr::Open(object))
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::of(text)
    }
}

impl From<u64> for Json {
    fn from(number: u64) -> Self {
        Self::from_valid(itoa::Buffer::new().format(number))
    }
}

impl From<bool> for Json {
    fn from(value: bool) -> Self {
        Self::literal(if value { "true" } else { "false" })
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::of(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_changed_is_written_as_it_was_read() {
        let text = r#"{"z":12345678901234567890123,"a":{"y":1.50,"y":[ "\u00e9" ]},"q\"":null}"#;
        assert_eq!(Object::parse(text).unwrap().to_string(), text);
    }

    #[test]
    fn setting_a_member_keeps_its_place_and_leaves_no_duplicate() {
        let object = Object::parse(r#"{"a":1,"b":2,"\u0061":3}"#).unwrap().with("a", "x");
        assert_eq!(object.to_string(), r#"{"a":"x","b":2}"#);
    }

    #[test]
    fn an_object_with_too_many_members_is_refused() {
        let text = format!("{{{}\"a\":1}}", "\"a\":1,".repeat(5000));
        assert!(Object::parse(text).unwrap_err().to_string().contains("members"));
    }
}
