//! The HTTP calls of a race file: their placeholders, their cookies, and sending them to one address.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use serde_json::Value;

use super::data::text_of;
use crate::advice::import::words::pattern;
use crate::base::Error;
use crate::base::text::cut;

/// The client sets these itself, and could not read a compressed reply.
const OWN_HEADERS: [&str; 3] = ["content-length", "accept-encoding", "connection"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Body {
    Text(String),
    Json(Value),
    Form(Vec<(String, String)>),
}

/// A call as the file writes it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Http {
    pub method: String,
    /// It begins with a slash, so it can name no other host.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Body>,
    /// Names for values of its JSON reply, each with a JSON pointer.
    pub keep: BTreeMap<String, String>,
}

/// What one caller knows.
#[derive(Clone, Debug, Default)]
pub(super) struct Caller {
    pub values: BTreeMap<String, Value>,
    cookies: BTreeMap<String, String>,
}

/// A call with its values in place.
pub(super) struct Outgoing {
    pub method: String,
    pub path: String,
    headers: Vec<(String, String)>,
    body: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Response {
    /// None if no reply came.
    pub status: Option<u16>,
    pub location: Option<String>,
    pub body: String,
    cookies: Vec<String>,
}

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\{([A-Za-z_][\w.-]*)\}"));

/// Replaces each `{name}` that has a value. Any other brace stands for itself.
pub(super) fn fill(text: &str, value: &mut dyn FnMut(&str) -> Option<String>) -> String {
    let filled = PLACEHOLDER.replace_all(text, |found: &Captures<'_>| {
        value(&found[1]).unwrap_or(found[0].to_owned())
    });
    filled.into_owned()
}

pub(super) fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    PLACEHOLDER
        .captures_iter(text)
        .map(|found| found.extract::<1>().1[0])
}

/// The value of `{env.NAME}`. locklab's own variables hold its servers' passwords.
pub(super) fn from_the_environment(name: &str) -> Option<String> {
    std::env::var(
        name.strip_prefix("env.")
            .filter(|name| !name.starts_with("LOCKLAB_"))?,
    )
    .ok()
}

pub(super) fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

impl Caller {
    fn value(&self, name: &str) -> Option<Value> {
        let cookie = name
            .strip_prefix("cookie.")
            .and_then(|name| self.cookies.get(name).cloned());
        let text = cookie.or_else(|| from_the_environment(name));
        self.values.get(name).cloned().or(text.map(Value::String))
    }

    /// As a story may show it: with no cookie, and nothing from the environment.
    pub fn without_secrets(&self, text: &str) -> String {
        fill(text, &mut |name| self.values.get(name).map(plain))
    }

    fn text(&self, text: &str) -> String {
        fill(text, &mut |name| {
            self.value(name).map(|value| plain(&value))
        })
    }

    /// A string that is one placeholder becomes its value, so that `"{n}"` is a number.
    fn json(&self, written: &Value) -> Value {
        match written {
            Value::String(text) => {
                let name = text
                    .strip_prefix('{')
                    .and_then(|rest| rest.strip_suffix('}'));
                name.and_then(|name| self.value(name))
                    .unwrap_or_else(|| self.text(text).into())
            }
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, value)| (self.text(name), self.json(value)))
                .collect(),
            other => other.clone(),
        }
    }

    pub fn prepare(&self, http: &Http) -> Result<Outgoing, Error> {
        let written = format!("{http:?}");
        let is_missing = |name: &&str| name.contains('.') && self.value(name).is_none();
        if let Some(name) = placeholders(&written)
            .filter(|name| name.starts_with("cookie.") || name.starts_with("env."))
            .find(is_missing)
        {
            return Err(Error::new(format!(
                "{} {} uses {{{name}}}, which is not set",
                http.method, http.path
            )));
        }
        let (kind, body) = match &http.body {
            None => (None, String::new()),
            Some(Body::Text(text)) => (None, self.text(text)),
            Some(Body::Json(json)) => (Some("application/json"), self.json(json).to_string()),
            Some(Body::Form(fields)) => {
                let fields = fields
                    .iter()
                    .map(|(name, value)| (self.text(name), self.text(value)));
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(fields)
                    .finish();
                (Some("application/x-www-form-urlencoded"), form)
            }
        };
        let mut headers = Vec::from_iter(
            http.headers
                .iter()
                .map(|(name, value)| (name.to_lowercase(), self.text(value))),
        );
        headers.retain(|(name, _)| !OWN_HEADERS.contains(&name.as_str()));
        if headers.iter().all(|(name, _)| name != "content-type") {
            headers.extend(kind.map(|kind| ("content-type".to_owned(), kind.to_owned())));
        }
        let given = headers
            .extract_if(.., |(name, _)| name == "cookie")
            .map(|(_, value)| value);
        let cookies = Vec::from_iter(
            given.chain(
                self.cookies
                    .iter()
                    .map(|(name, value)| format!("{name}={value}")),
            ),
        );
        headers.extend((!cookies.is_empty()).then(|| ("cookie".to_owned(), cookies.join("; "))));
        let escaped = |text: &str| {
            String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())).replace('+', "%20")
        };
        let path = fill(&http.path, &mut |name| {
            Some(escaped(&plain(&self.value(name)?)))
        });
        let letters = path.chars().map(|own| {
            if own.is_ascii_graphic() {
                own.into()
            } else {
                escaped(&own.to_string())
            }
        });
        Ok(Outgoing {
            method: http.method.clone(),
            path: letters.collect(),
            headers,
            body,
        })
    }

    /// Takes in the cookies of a reply, and the values that its call keeps.
    pub fn learn(&mut self, http: &Http, response: &Response) -> Result<(), String> {
        let pairs = response
            .cookies
            .iter()
            .filter_map(|cookie| cookie.split(';').next()?.split_once('='));
        self.cookies
            .extend(pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())));
        self.cookies
            .retain(|_, value| !["", "\"\""].contains(&value.as_str()));
        for (name, pointer) in &http.keep {
            let json = serde_json::from_str::<Value>(&response.body).unwrap_or_default();
            let value = json
                .pointer(pointer)
                .ok_or(format!("its reply has no {pointer}"))?;
            self.values.insert(name.clone(), value.clone());
        }
        Ok(())
    }
}

impl Outgoing {
    /// It follows no redirect and uses no proxy, so it reaches nothing but `address`.
    pub fn send(&self, address: SocketAddr, limit: Option<Duration>) -> Response {
        let sending = || {
            let config = ureq::Agent::config_builder()
                .proxy(None)
                .max_redirects(0)
                .http_status_as_error(false)
                .allow_non_standard_methods(true)
                .timeout_global(limit);
            let agent = config.build().new_agent();
            let request = ureq::http::Request::builder()
                .method(self.method.as_str())
                .uri(format!("http://{address}{}", self.path));
            let request = self.headers.iter().fold(request, |request, (name, value)| {
                request.header(name, value)
            });
            let mut reply = match self.body.is_empty() && self.method == "GET" {
                true => agent.run(request.body(())?)?,
                false => agent.run(request.body(self.body.as_str())?)?,
            };
            let headers = |name| {
                Vec::from_iter(
                    reply
                        .headers()
                        .get_all(name)
                        .iter()
                        .map(|value| text_of(value.as_bytes())),
                )
            };
            Ok::<_, ureq::Error>(Response {
                status: Some(reply.status().as_u16()),
                // The port is not the same in every instance.
                location: headers("location")
                    .pop()
                    .map(|place| place.replace(&format!("http://{address}"), "")),
                cookies: headers("set-cookie"),
                body: text_of(&reply.body_mut().read_to_vec()?),
            })
        };
        sending().unwrap_or_else(|error| Response {
            body: error.to_string(),
            ..Response::default()
        })
    }
}

pub(super) fn get(address: SocketAddr, path: &str, limit: Duration) -> Response {
    let (method, path) = ("GET".to_owned(), path.to_owned());
    Outgoing {
        method,
        path,
        headers: Vec::new(),
        body: String::new(),
    }
    .send(address, Some(limit))
}

/// As `answers 409 sold out`.
impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LETTERS_MAX: usize = 100;
        // A page says too little in its first words.
        let body = if self.body.trim_start().starts_with('<') {
            ""
        } else {
            &self.body
        };
        let text = self
            .location
            .as_ref()
            .map_or(body.to_owned(), |place| format!("to {place}"));
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        let text = cut(&text, LETTERS_MAX);
        match self.status {
            Some(status) => f.write_str(format!("answers {status} {text}").trim_end()),
            None => write!(f, "gives no answer ({text})"),
        }
    }
}
