//! What a server says of itself, in either era's words.

use serde_json::json;

use super::json::{Json, Object};
use super::message::Message;
use super::protocol::{Era, Version, meta};

/// The result of `initialize` or `server/discover`.
#[derive(Clone, Debug)]
pub struct Hello {
    era: Era,
    result: Object,
}

impl Hello {
    pub fn new(era: Era, result: &Object) -> Self {
        let result = Json::from(result.clone()).detached().to_object().unwrap_or_default();
        Self { era, result }
    }

    /// valetkey's own, which offers all that any server behind it may.
    pub fn own(instructions: &str) -> Self {
        let capabilities = json!({
            "tools": { "listChanged": true },
            "prompts": { "listChanged": true },
            "resources": { "listChanged": true, "subscribe": true },
            "completions": {},
            "logging": {},
        });
        let mut result = Object::default()
            .with("capabilities", capabilities)
            .with("serverInfo", Self::implementation());
        if !instructions.is_empty() {
            result.set("instructions", instructions);
        }
        Self { era: Era::Legacy, result }
    }

    /// valetkey's name and version.
    pub fn implementation() -> Json {
        Json::literal(concat!(
            r#"{"name":"valetkey","version":""#,
            env!("CARGO_PKG_VERSION"),
            "\"}"
        ))
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities().get_object(capability).is_some()
    }

    /// Whether `feature` is on within `capability`, as `subscribe` may be within `resources`.
    pub fn offers_feature(&self, capability: &str, feature: &str) -> bool {
        let features = self.capabilities().get_object(capability).unwrap_or_default();
        features.get(feature).is_some_and(Json::is_true)
    }

    /// The answer to an agent that speaks `version`.
    pub fn answer(&self, version: Version) -> Message {
        let mut result = self.result.clone();
        let bridged = self.era != version.era();
        if bridged {
            result = self.translated();
        }
        match version.era() {
            Era::Legacy => result.set("protocolVersion", version.as_str()),
            Era::Modern => result.set("supportedVersions", json!([Version::MODERN])),
        }
        result.edit("capabilities", |capabilities| {
            // The rules can change the list, even where the server never does.
            if let Some(tools) = capabilities.object_mut("tools") {
                tools.set("listChanged", true);
            }
            if bridged {
                super::translate::drop_tasks(capabilities);
            }
        });
        Message::success(result)
    }

    fn translated(&self) -> Object {
        let mut result = self.result.clone();
        match self.era {
            Era::Legacy => {
                result.remove("protocolVersion");
                let info = result.remove("serverInfo").unwrap_or_else(Self::implementation);
                result.edit("_meta", |meta| meta.set(meta::SERVER_INFO, info));
            }
            Era::Modern => {
                let info =
                    result.object_mut("_meta").and_then(|meta| meta.remove(meta::SERVER_INFO));
                super::translate::drop_modern_members(&mut result);
                result.remove("supportedVersions");
                result.set("serverInfo", info.unwrap_or_else(Self::implementation));
            }
        }
        result
    }

    fn capabilities(&self) -> Object {
        self.result.get_object("capabilities").unwrap_or_default()
    }
}
