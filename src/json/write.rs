//! Puts opened JSON together again.

use std::fmt;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use bytestring::ByteString;

use super::{Json, Object, Repr, skip};

/// From this size on, one more piece to write costs less than a copy.
const MIN_SHARED_BYTES: usize = 8 * 1024;

/// An object's text, with its largest value still in the buffer that it arrived in.
#[derive(Clone, Debug, Default)]
pub struct Encoded {
    before: Bytes,
    shared: Bytes,
    after: Bytes,
}

struct Writer<'a> {
    text: String,
    /// The value that is left out of `text`, and the position where it belongs.
    shared: Option<&'a ByteString>,
    gap: usize,
    one_line: bool,
}

impl Encoded {
    /// Keeps `guard` alive until the last byte has been written or dropped.
    #[must_use]
    pub fn guarded_by(self, guard: Option<impl Send + 'static>) -> Self {
        let Some(guard) = guard else { return self };
        Self { after: Bytes::from_owner(Guarded { bytes: self.after, _guard: guard }), ..self }
    }

    pub fn size(&self) -> usize {
        self.before.len() + self.shared.len() + self.after.len()
    }

    pub fn into_buf(self) -> Chain<Bytes, Chain<Bytes, Bytes>> {
        self.before.chain(self.shared.chain(self.after))
    }
}

impl From<&'static str> for Encoded {
    fn from(text: &'static str) -> Self {
        Self { after: text.into(), ..Self::default() }
    }
}

struct Guarded<G> {
    bytes: Bytes,
    _guard: G,
}

impl<G> AsRef<[u8]> for Guarded<G> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Object {
    pub fn encode(&self) -> Encoded {
        self.encode_between("", "", false)
    }

    /// On one line between `prefix` and `suffix`, as event streams and pipes need it.
    pub fn encode_line(&self, prefix: &str, suffix: &str) -> Encoded {
        self.encode_between(prefix, suffix, true)
    }

    /// The length of the object's text, if no name needs an escape.
    pub fn size(&self) -> usize {
        let size = |(name, value): &(ByteString, Json)| match &value.0 {
            Repr::Text(text) => name.len() + text.len(),
            Repr::Open(object) => name.len() + object.size(),
        };
        let members: usize = self.0.iter().map(|member| size(member) + r#""":,"#.len()).sum();
        members.max(1) + 1
    }

    fn encode_between(&self, prefix: &str, suffix: &str, one_line: bool) -> Encoded {
        let size = prefix.len() + self.size() + suffix.len();
        let largest = if size < MIN_SHARED_BYTES { None } else { self.largest_value() };
        let shared = largest.filter(|text| !(one_line && has_line_end(text)));
        // `Bytes` takes over a buffer without another allocation only if the buffer is full.
        let mut text = String::with_capacity(size - shared.map_or(0, |text| text.len()));
        text.push_str(prefix);
        let mut writer = Writer { text, shared, gap: 0, one_line };
        writer.object(self);
        let mut after = Bytes::from(writer.text + suffix);
        let shared = shared.map_or_else(Bytes::new, |text| text.as_bytes().clone());
        Encoded { before: after.split_to(writer.gap), shared, after }
    }

    fn largest_value(&self) -> Option<&ByteString> {
        let texts = self.0.iter().filter_map(|(_, value)| match &value.0 {
            Repr::Text(text) => Some(text),
            Repr::Open(object) => object.largest_value(),
        });
        texts.max_by_key(|text| text.len())
    }
}

impl Writer<'_> {
    fn object(&mut self, object: &Object) {
        self.text.push('{');
        for (index, (name, value)) in object.0.iter().enumerate() {
            if index > 0 {
                self.text.push(',');
            }
            self.name(name);
            match &value.0 {
                Repr::Text(text) => self.value(text),
                Repr::Open(object) => self.object(object),
            }
        }
        self.text.push('}');
    }

    fn name(&mut self, name: &str) {
        if !skip::unescaped(name.as_bytes()).is_empty() {
            self.text.push_str(&Json::from(name).text());
            return self.text.push(':');
        }
        self.text.push('"');
        self.text.push_str(name);
        self.text.push_str("\":");
    }

    fn value(&mut self, text: &ByteString) {
        if self.shared.is_some_and(|shared| std::ptr::eq(shared, text)) {
            self.gap = self.text.len();
        } else if self.one_line && has_line_end(text) {
            // In valid JSON a line end can only be white space.
            self.text.extend(text.split(['\n', '\r']));
        } else {
            self.text.push_str(text);
        }
    }
}

fn has_line_end(text: &str) -> bool {
    memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some()
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = String::with_capacity(self.size());
        let mut writer = Writer { text, shared: None, gap: 0, one_line: false };
        writer.object(self);
        f.write_str(&writer.text)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_no_line_end_of_the_original() {
        let large = "x".repeat(MIN_SHARED_BYTES);
        let object = Object::parse(format!("{{\"a\": [1,\r\n\"b\\n\"],\n\"c\":\"{large}\"}}"));
        let mut line = object.unwrap().encode_line("data: ", "\n\n").into_buf();
        let expected = format!("data: {{\"a\":[1,\"b\\n\"],\"c\":\"{large}\"}}\n\n");
        assert_eq!(line.copy_to_bytes(line.remaining()), expected);
    }
}
