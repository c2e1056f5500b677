//! Walks through JSON text, and lends out the parts that it passes.

use std::borrow::Cow;

use super::skip;

/// A position in a text. What it passes is validated.
pub struct Reader<'a> {
    text: &'a str,
    unread: &'a [u8],
}

/// Why a text is not the JSON that was expected.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("it is not UTF-8")]
    Encoding,
    #[error("it is not JSON, from byte {0} on")]
    Syntax(usize),
    #[error("{0}")]
    Shape(String),
}

/// The string that the `valid` JSON value spells, if it is one.
pub fn string(valid: &str) -> Option<Cow<'_, str>> {
    let inside = valid.strip_prefix('"')?.strip_suffix('"')?;
    match inside.as_bytes().contains(&b'\\') {
        true => serde_json::from_str(valid).ok(),
        false => Some(inside.into()),
    }
}

impl<'a> Reader<'a> {
    /// Runs `read`, which must pass all of `text`.
    pub fn read_all<T>(
        text: &'a str,
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        let mut reader = Self { text, unread: text.as_bytes() };
        let value = read(&mut reader)?;
        if reader.peek().is_none() { Ok(value) } else { Err(reader.syntax_error()) }
    }

    /// The first byte of what comes next.
    pub fn peek(&self) -> Option<u8> {
        skip::space(self.unread).first().copied()
    }

    /// Passes one value, and returns its text.
    #[inline]
    pub fn value(&mut self) -> Result<&'a str, Malformed> {
        let start = skip::space(self.unread);
        self.unread = skip::value(start).ok_or_else(|| self.syntax_error())?;
        Ok(self.between(start, self.unread))
    }

    /// Passes one string, and returns what it spells.
    #[inline]
    pub fn string(&mut self) -> Result<Cow<'a, str>, Malformed> {
        if let Some(inside) = skip::punctuation(self.unread, b'"')
            && let end @ [b'"', rest @ ..] = skip::unescaped(inside)
        {
            self.unread = rest;
            return Ok(self.between(inside, end).into());
        }
        string(self.value()?).ok_or_else(|| self.syntax_error())
    }

    /// Passes one object. `member` gets each name, and must pass its value.
    pub fn members(
        &mut self,
        mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.sequence(*b"{}", |reader| {
            let name = reader.string()?;
            reader.expect(b':')?;
            member(reader, name)
        })
    }

    /// Passes one array. `item` must pass each element.
    pub fn items(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.sequence(*b"[]", item)
    }

    /// Calls `element` at each of the things that commas separate between two brackets.
    fn sequence(
        &mut self,
        [open, close]: [u8; 2],
        mut element: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.expect(open)?;
        if self.take(close) {
            return Ok(());
        }
        loop {
            element(self)?;
            if !self.take(b',') {
                return self.expect(close);
            }
        }
    }

    /// The text that is in the tail `start`, and not in the shorter tail `end`.
    #[inline]
    fn between(&self, start: &[u8], end: &[u8]) -> &'a str {
        &self.text[self.text.len() - start.len()..self.text.len() - end.len()]
    }

    #[inline]
    fn take(&mut self, mark: u8) -> bool {
        skip::punctuation(self.unread, mark).map(|rest| self.unread = rest).is_some()
    }

    #[inline]
    fn expect(&mut self, mark: u8) -> Result<(), Malformed> {
        if self.take(mark) { Ok(()) } else { Err(self.syntax_error()) }
    }

    fn syntax_error(&self) -> Malformed {
        Malformed::Syntax(self.text.len() - skip::space(self.unread).len())
    }
}
