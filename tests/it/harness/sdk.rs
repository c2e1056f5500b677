//! The official Rust SDK, `rmcp`, as a client and as a server.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Router;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ClientConfig, CompleteRequestParams,
    CompleteResult, GetPromptRequestParams, GetPromptResponse, GetPromptResult, ListPromptsResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ServerConfig,
};
use rmcp::service::{RequestContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, ErrorData, RoleClient, RoleServer, ServerHandler,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Era, soon};

pub async fn client(url: &str, key: &str, era: Era) -> RunningService<RoleClient, ClientConfig> {
    let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header(key);
    let transport = StreamableHttpClientTransport::with_client(super::client(), config);
    let lifecycle = match era {
        Era::Legacy => ClientLifecycleMode::Initialize,
        Era::Modern => ClientLifecycleMode::Discover { preferred_versions: vec![version(era)] },
    };
    let connecting = ClientConfig::default().serve_with_lifecycle(transport, lifecycle);
    soon("rmcp to connect", connecting).await.unwrap()
}

/// A server of one era at `/mcp`, to hand to a [`Site`](super::Site).
///
/// Its tools are `add {a, b}` and, on a second page, `whoami`, which returns the `Authorization`
/// header. It has the prompt `greet {name}` with completions, and the resource `note://welcome`.
pub fn server(era: Era) -> Router {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(era == Era::Legacy);
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(Sample(era)), sessions, config);
    Router::new().route_service("/mcp", service)
}

/// Builds one of the SDK's types from its JSON.
pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn version(era: Era) -> ProtocolVersion {
    typed(era.version().into())
}

struct Sample(Era);

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;
type Outcome<T> = Result<T, ErrorData>;

impl ServerHandler for Sample {
    fn get_info(&self) -> ServerConfig {
        let capabilities = json!({"tools": {}, "prompts": {}, "resources": {}, "completions": {}});
        ServerConfig::new(typed(capabilities))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        vec![version(self.0)].into()
    }

    async fn list_tools(&self, page: Page, _: Context) -> Outcome<ListToolsResult> {
        let first = page.and_then(|page| page.cursor).is_none();
        let name = if first { "add" } else { "whoami" };
        let tool = typed(json!({"name": name, "inputSchema": {"type": "object"}}));
        let mut list = ListToolsResult::with_all_items(vec![tool]);
        list.next_cursor = first.then(|| "second".into());
        Ok(list)
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Outcome<CallToolResponse> {
        let text = if call.name == "add" {
            let arguments = call.arguments.unwrap_or_default();
            arguments.values().filter_map(Value::as_i64).sum::<i64>().to_string()
        } else {
            let headers = &context.extensions.get::<http::request::Parts>().unwrap().headers;
            headers
                .get("authorization")
                .map_or("nobody", |value| value.to_str().unwrap())
                .to_owned()
        };
        Ok(CallToolResult::success(vec![typed(json!({"type": "text", "text": text}))]).into())
    }

    async fn list_prompts(&self, _: Page, _: Context) -> Outcome<ListPromptsResult> {
        let prompt = json!({"name": "greet", "arguments": [{"name": "name"}]});
        Ok(ListPromptsResult::with_all_items(vec![typed(prompt)]))
    }

    async fn get_prompt(
        &self,
        get: GetPromptRequestParams,
        _: Context,
    ) -> Outcome<GetPromptResponse> {
        let text = format!("{} {}", get.name, get.arguments.unwrap()["name"].as_str().unwrap());
        let message = json!({"role": "user", "content": {"type": "text", "text": text}});
        Ok(GetPromptResult::new(vec![typed(message)]).into())
    }

    async fn complete(
        &self,
        request: CompleteRequestParams,
        _: Context,
    ) -> Outcome<CompleteResult> {
        let value = format!("{}da", request.argument.value);
        Ok(CompleteResult::new(typed(json!({"values": [value]}))))
    }

    async fn list_resources(&self, _: Page, _: Context) -> Outcome<ListResourcesResult> {
        let resource = json!({"name": "welcome", "uri": "note://welcome"});
        Ok(ListResourcesResult::with_all_items(vec![typed(resource)]))
    }

    async fn read_resource(
        &self,
        read: ReadResourceRequestParams,
        _: Context,
    ) -> Outcome<ReadResourceResponse> {
        Ok(ReadResourceResult::new(vec![typed(json!({"uri": read.uri, "text": "Welcome"}))]).into())
    }
}
