//! Puts opened JSON together again.

use std::{fmt, mem};

use bytes::Bytes;
use bytestring::ByteString;

use super::{Json, Object, Repr};
use crate::rope::Rope;

/// From this size on, another piece to write costs less than a copy.
const WORTH_SHARING: usize = 8 * 1024;

/// Collects text, and may set large values aside as pieces of their own.
struct Writer {
    done: Rope,
    open: String,
    shares: bool,
    one_line: bool,
}

impl Object {
    pub fn encode(&self) -> Rope {
        self.encode_between("", "", false)
    }

    /// On one line between `prefix` and `suffix`, as event streams and pipes need it.
    pub fn encode_line(&self, prefix: &str, suffix: &str) -> Rope {
        self.encode_between(prefix, suffix, true)
    }

    fn encode_between(&self, prefix: &str, suffix: &str, one_line: bool) -> Rope {
        let open = String::with_capacity(prefix.len() + self.copied_size() + suffix.len());
        let mut writer = Writer { done: Rope::default(), open, shares: true, one_line };
        writer.open.push_str(prefix);
        writer.object(self);
        writer.open.push_str(suffix);
        writer.done.push(writer.open.into());
        writer.done
    }

    fn copied_size(&self) -> usize {
        let size = |(name, value): &(ByteString, Json)| match &value.0 {
            Repr::Text(text) if text.len() < WORTH_SHARING => name.len() + text.len(),
            Repr::Text(_) => name.len(),
            Repr::Open(object) => name.len() + object.copied_size(),
        };
        self.0.iter().map(|member| size(member) + r#""":,"#.len()).sum::<usize>() + "{}".len()
    }
}

impl Writer {
    fn object(&mut self, object: &Object) {
        self.open.push('{');
        for (index, (name, value)) in object.0.iter().enumerate() {
            if index > 0 {
                self.open.push(',');
            }
            self.name(name);
            self.open.push(':');
            match &value.0 {
                Repr::Text(text) => self.text(text),
                Repr::Open(object) => self.object(object),
            }
        }
        self.open.push('}');
    }

    fn name(&mut self, name: &str) {
        // Without an early exit, this compiles to a few vector instructions.
        if name.bytes().fold(false, |found, byte| found | matches!(byte, b'"' | b'\\' | ..b' ')) {
            return self.open.push_str(&Json::from(name).text());
        }
        self.open.push('"');
        self.open.push_str(name);
        self.open.push('"');
    }

    fn text(&mut self, text: &ByteString) {
        if self.one_line && memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
            // In valid JSON a line end can only be white space.
            self.open.extend(text.split(['\n', '\r']));
        } else if self.shares && text.len() >= WORTH_SHARING {
            self.done.push(Bytes::from(mem::take(&mut self.open)));
            self.done.push(text.as_bytes().clone());
        } else {
            self.open.push_str(text);
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let open = String::with_capacity(self.copied_size());
        let mut writer = Writer { done: Rope::default(), open, shares: false, one_line: false };
        writer.object(self);
        f.write_str(&writer.open)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;

    #[test]
    fn a_line_holds_no_line_end_of_the_original() {
        let large = "x".repeat(WORTH_SHARING);
        let object = Object::parse(format!("{{\"a\": [1,\r\n\"b\\n\"],\n\"c\":\"{large}\"}}"));
        let mut line = object.unwrap().encode_line("data: ", "\n\n");
        let expected = format!("data: {{\"a\":[1,\"b\\n\"],\"c\":\"{large}\"}}\n\n");
        assert_eq!(line.copy_to_bytes(line.remaining()), expected);
    }
}
