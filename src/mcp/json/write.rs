//! Puts opened JSON together again.

use std::{fmt, mem};

use bytes::Bytes;
use bytestring::ByteString;

use super::{Json, Object, Repr};
use crate::rope::Rope;

/// From this size on, another piece to write costs less than a copy.
const WORTH_SHARING: usize = 8 * 1024;

trait Output {
    fn punctuation(&mut self, text: &str);
    fn value(&mut self, text: &ByteString);
}

impl Object {
    pub fn encode(&self) -> Rope {
        let mut output = Pieces::new(false);
        self.write(&mut output);
        output.finish()
    }

    /// On one line between `prefix` and `suffix`, as event streams and pipes need it.
    pub fn encode_line(&self, prefix: &str, suffix: &str) -> Rope {
        let mut output = Pieces::new(true);
        output.punctuation(prefix);
        self.write(&mut output);
        output.punctuation(suffix);
        output.finish()
    }

    fn write(&self, output: &mut impl Output) {
        output.punctuation("{");
        for (index, (name, value)) in self.0.iter().enumerate() {
            if index > 0 {
                output.punctuation(",");
            }
            if name.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
                output.punctuation(&Json::from(&**name).text());
            } else {
                ["\"", name, "\""].into_iter().for_each(|text| output.punctuation(text));
            }
            output.punctuation(":");
            match &value.0 {
                Repr::Text(text) => output.value(text),
                Repr::Open(object) => object.write(output),
            }
        }
        output.punctuation("}");
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        f.write_str(&text)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl Output for String {
    fn punctuation(&mut self, text: &str) {
        self.push_str(text);
    }

    fn value(&mut self, text: &ByteString) {
        self.push_str(text);
    }
}

struct Pieces {
    done: Rope,
    open: String,
    one_line: bool,
}

impl Pieces {
    fn new(one_line: bool) -> Self {
        Self { done: Rope::default(), open: String::with_capacity(512), one_line }
    }

    fn finish(mut self) -> Rope {
        self.done.push(self.open.into());
        self.done
    }
}

impl Output for Pieces {
    fn punctuation(&mut self, text: &str) {
        self.open.push_str(text);
    }

    fn value(&mut self, text: &ByteString) {
        if self.one_line && memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
            // In valid JSON a line end can only be white space.
            self.open.extend(text.split(['\n', '\r']));
        } else if text.len() < WORTH_SHARING {
            // With room for the punctuation that follows, which would otherwise double the buffer.
            self.open.reserve(text.len() + 64);
            self.open.push_str(text);
        } else {
            self.done.push(Bytes::from(mem::take(&mut self.open)));
            self.done.push(text.as_bytes().clone());
        }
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
