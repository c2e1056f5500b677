//! The near-free MCP server behind every hop of the proxy benchmark.
//!
//! It searches requests for a few strings instead of parsing them, and needs only `std`, so that the
//! benchmark can compile it with `rustc` in a moment.
//!
//! `fast_server http PORT TOKEN` serves `/legacy/N` and `/modern/N`, each with `N` tools, and takes
//! spans at `/v1/traces`. `fast_server stdio` is a legacy server with ten tools.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;
use std::{env, thread};

const TOOLS: [&str; 4] = ["small", "large", "streamed", "held"];
const PROGRESS_EVENTS: usize = 3;
const JSON: &str = "200 OK\r\ncontent-type: application/json";
const EVENTS: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\
    x-accel-buffering: no\r\ntransfer-encoding: chunked\r\n\r\n";

static SMALL: LazyLock<String> = LazyLock::new(|| content(1024));
static LARGE: LazyLock<String> = LazyLock::new(|| content(100 * 1024));

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["stdio"] => serve_stdio(),
        ["http", port, token] => thread::scope(|scope| {
            for connection in TcpListener::bind(format!("127.0.0.1:{port}"))?.incoming() {
                let connection = connection?;
                scope.spawn(move || serve_http(&connection, token));
            }
            Ok(())
        }),
        _ => Err(io::Error::other("usage: fast_server stdio | fast_server http PORT TOKEN")),
    }
}

fn serve_stdio() -> io::Result<()> {
    let server = Server { modern: false, tools: 10 };
    for request in io::stdin().lines() {
        if let Some(answer) = server.answer(&request?) {
            io::stdout().write_all((answer + "\n").as_bytes())?;
        }
    }
    Ok(())
}

fn serve_http(mut connection: &TcpStream, token: &str) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let mut reader = BufReader::new(connection);
    let (mut head, mut body) = (String::new(), Vec::new());
    loop {
        head.clear();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let has_token = head.contains(token);
        head.make_ascii_lowercase();
        body.resize(after(&head, "content-length: ").and_then(number).unwrap_or(0), 0);
        reader.read_exact(&mut body)?;

        let reply = if head.starts_with("post /v1/traces") {
            http("200 OK", "")
        } else if !has_token {
            http("401 Unauthorized", "")
        } else if !head.starts_with("post ") {
            http("405 Method Not Allowed", "")
        } else {
            let modern = head.starts_with("post /modern/");
            let tools = head.splitn(3, '/').nth(2).and_then(number).unwrap_or(0);
            Server { modern, tools }.reply(&String::from_utf8_lossy(&body))
        };
        connection.write_all(reply.as_bytes())?;
    }
}

struct Server {
    modern: bool,
    tools: usize,
}

impl Server {
    fn reply(&self, request: &str) -> String {
        let Some(answer) = self.answer(request) else { return http("202 Accepted", "") };
        let Some(token) = value(request, r#""progressToken":"#) else { return http(JSON, &answer) };
        let mut reply = EVENTS.to_owned();
        for step in 1..=PROGRESS_EVENTS {
            reply += &event(&format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{step}}}}}"#
            ));
        }
        if request.contains(r#"held""#) { reply } else { reply + &event(&answer) + "0\r\n\r\n" }
    }

    /// `None` for a notification.
    fn answer(&self, request: &str) -> Option<String> {
        const ABOUT: &str = r#""capabilities":{"tools":{}}"#;
        const CACHE: &str = r#""ttlMs":3600000,"cacheScope":"private""#;
        let id = value(request, r#""id":"#)?;
        let result = |fields: &str| {
            let kind = if self.modern { r#""resultType":"complete","# } else { "" };
            [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":{"#, kind, fields, "}}"].concat()
        };
        Some(match (value(request, r#""method":"#)?.trim_matches('"'), self.modern) {
            ("tools/call", _) if request.contains(r#"large""#) => result(&LARGE),
            ("tools/call", _) => result(&SMALL),
            ("tools/list", false) => result(&self.list()),
            ("tools/list", true) => result(&format!("{},{CACHE}", self.list())),
            ("ping", false) => result(""),
            ("initialize", false) => result(&format!(
                r#""protocolVersion":"2025-11-25",{ABOUT},"serverInfo":{{"name":"fast","version":"1"}}"#
            )),
            ("server/discover", true) => {
                result(&format!(r#""supportedVersions":["2026-07-28"],{ABOUT},{CACHE}"#))
            }
            _ => format!(
                r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32601,"message":"Method not found"}}}}"#
            ),
        })
    }

    fn list(&self) -> String {
        let others = (0..).map(|n| format!("tool_{n:03}"));
        let names = TOOLS.map(str::to_owned).into_iter().chain(others).take(self.tools);
        let tools = names.map(|name| {
            format!(
                r#"{{"name":"{name}","description":"Finds the issues that match a query, newest first.","inputSchema":{{"type":"object","properties":{{"query":{{"type":"string"}},"limit":{{"type":"integer"}}}}}}}}"#
            )
        });
        format!(r#""tools":[{}]"#, tools.collect::<Vec<_>>().join(","))
    }
}

/// About `size` bytes of what tools tend to return: prose with numbers, links, quotes and line ends.
fn content(size: usize) -> String {
    let mut text = String::new();
    let mut number = 4711;
    while text.len() < size {
        number = number * 7919 % 99_991;
        text += &format!(
            r#"Issue {number}: the worker stops with \"connection reset\" when the queue is drained during a deploy. Last seen in release 4.2, see https://issues.example/{number}\n"#
        );
    }
    format!(r#""content":[{{"type":"text","text":"{text}"}}]"#)
}

fn http(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn event(message: &str) -> String {
    let event = format!("event: message\ndata: {message}\n\n");
    format!("{:x}\r\n{event}\r\n", event.len())
}

fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    Some(text.split_once(key)?.1)
}

/// The spelling of the number or simple string that follows `key`.
fn value<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    after(json, key)?.split([',', '}']).next()
}

fn number(text: &str) -> Option<usize> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
