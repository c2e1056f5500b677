//! Finds the parts of a prompt that have the provider run a tool or fetch a URL.
//!
//! Each provider's places are a [`Shape`]. One pass over the JSON checks them, and skips all else.
//! They are the members of the official SDKs' request types that define a tool or take a URL.

use self::Shape::{Absent, Any, Members, Only, Text};
use crate::json::{Malformed, Reader};

/// Each level that is checked takes room on the stack.
const MAX_DEPTH: usize = 128;

/// What a value may be while everything runs in the client. A list's shape is that of its elements,
/// and `null` fits any.
pub enum Shape {
    Any,
    Absent,
    Text(fn(&str) -> bool),
    /// An object, in which these members are checked. Text may stand in its place.
    Members(&'static [(&'static str, &'static Shape)]),
    /// An object that has no other members.
    Only(&'static [(&'static str, &'static Shape)]),
}

pub static ANTHROPIC: Shape = Members(&[
    ("tools", &ANTHROPIC_TOOL),
    ("mcp_servers", &Absent),
    ("container", &Absent),
    ("system", &ANTHROPIC_BLOCK),
    ("messages", &ANTHROPIC_BLOCK),
]);

static ANTHROPIC_TOOL: Shape = Members(&[(
    "type",
    &Text(|kind| {
        let undated = kind.trim_end_matches(|it: char| it.is_ascii_digit());
        let known =
            "custom bash_ text_editor_ memory_ wait_ computer_ computer_toolset_ browser_toolset_";
        known.split(' ').any(|own| own == undated)
    }),
)]);

static ANTHROPIC_BLOCK: Shape = Members(&[
    ("content", &ANTHROPIC_BLOCK),
    ("source", &Members(&[("url", &Absent), ("content", &ANTHROPIC_BLOCK)])),
    ("tool_changes", &ANTHROPIC_BLOCK),
    ("tool", &Members(&[("definition", &ANTHROPIC_TOOL)])),
]);

pub static OPENAI: Shape = Members(&[
    ("tools", &OPENAI_TOOL),
    ("additional_tools", &OPENAI_TOOL),
    ("web_search_options", &Absent),
    // A stored prompt has tools of its own.
    ("prompt", &Absent),
    ("model", &Text(|model| !model.contains("-search"))),
    ("input", &OPENAI_ITEM),
    ("messages", &OPENAI_ITEM),
]);

static OPENAI_TOOL: Shape = Members(&[
    (
        "type",
        &Text(|kind| {
            let known = "function custom namespace local_shell shell apply_patch tool_search computer \
                computer_use_preview video_read";
            known.split(' ').any(|own| own == kind)
        }),
    ),
    ("tools", &OPENAI_TOOL),
    // An item of the input can change the tools.
    ("add", &OPENAI_TOOL),
    ("replace", &OPENAI_TOOL),
    ("definition", &OPENAI_TOOL),
    ("environment", &Members(&[("type", &Text(|place| place == "local"))])),
    ("execution", &Text(|place| place == "client")),
]);

static OPENAI_ITEM: Shape = Members(&[
    ("content", &OPENAI_ITEM),
    ("output", &OPENAI_ITEM),
    ("outputs", &INLINE),
    ("results", &OPENAI_ITEM),
    ("frames", &OPENAI_ITEM),
    ("audio", &OPENAI_ITEM),
    ("tools", &OPENAI_TOOL),
    ("image_url", &INLINE),
    ("file_url", &INLINE),
    ("audio_url", &INLINE),
]);

/// A `data:` URL, by itself or in an object.
static INLINE: Shape = Text(|url| url.starts_with("data:"));

pub static GEMINI: Shape = Members(&[
    ("tools", &Only(&[("functionDeclarations", &Any), ("computerUse", &Any)])),
    // Cached content has tools of its own.
    ("cachedContent", &Absent),
    ("contents", &GEMINI_PART),
    ("systemInstruction", &GEMINI_PART),
    ("generateContentRequest", &GEMINI),
]);

static GEMINI_PART: Shape =
    Members(&[("parts", &GEMINI_PART), ("functionResponse", &GEMINI_PART), ("fileData", &Absent)]);

impl Shape {
    /// False also for a text that is not JSON.
    pub fn fits(&self, json: &str) -> bool {
        Reader::read_all(json, |reader| self.check(reader, 0)).is_ok()
    }

    /// Passes the value at which `reader` stands, if that has this shape.
    fn check(&self, reader: &mut Reader, depth: usize) -> Result<(), Malformed> {
        let unfit = || Malformed::Shape("it runs at the provider".into());
        match (self, reader.peek()) {
            (Any, _) | (_, Some(b'n')) | (Members(_), Some(b'"')) => reader.value().map(drop),
            // The input of an embedding may be a list of token numbers.
            (Members(_), Some(b'0'..=b'9')) => reader.value().map(drop),
            (Text(allows), Some(b'"')) => allows(&reader.string()?).then_some(()).ok_or_else(unfit),
            _ if depth == MAX_DEPTH => Err(unfit()),
            (_, Some(b'[')) => reader.items(|reader| self.check(reader, depth + 1)),
            (Absent, _) => Err(unfit()),
            _ => reader.members(|reader, name| self.of_member(&name).check(reader, depth + 1)),
        }
    }

    fn of_member(&self, name: &str) -> &Self {
        let is_named = |own: &str| own == name || letters(own).eq(letters(name));
        let find =
            |members: &'static [(&str, &Self)]| members.iter().find(|(own, _)| is_named(own));
        match self {
            Members(members) => find(members).map_or(&Any, |(_, shape)| shape),
            Only(members) => find(members).map_or(&Absent, |(_, shape)| shape),
            Text(_) if is_named("url") => self,
            _ => &Any,
        }
    }
}

/// Google takes `file_data` for `fileData`, and Go's decoder folds case.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|it| *it != '_').flat_map(char::to_uppercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_that_was_cut_inside_a_character_is_only_text() {
        assert!(ANTHROPIC.fits(r#"{"messages":[{"content":"cut \ud83d"}]}"#));
    }

    #[test]
    fn what_cannot_be_checked_does_not_fit() {
        let nested =
            |depth| format!(r#"{{"messages":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert!(ANTHROPIC.fits(&nested(MAX_DEPTH - 1)));
        for text in [
            &nested(100_000),
            r#"{"messages":true}"#,
            r#"{"container":nul}"#,
            r#"{"tools":[{"type":"custom\ud83d"}]}"#,
            r#"{"mcp_\u0073ervers":[{}]}"#,
            r#"{} {"container":{}}"#,
        ] {
            assert!(!ANTHROPIC.fits(text), "{text:.40}");
        }
    }
}
