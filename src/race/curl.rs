//! Reads a `curl` command as a call. It is never run, and its host is ignored.

use clap::Parser;

use super::http::{Body, Http};

#[derive(Parser)]
#[command(name = "curl", disable_help_flag = true, args_override_self = true)]
struct Curl {
    #[arg(required_unless_present = "named_url")]
    url: Option<String>,
    #[arg(long = "url")]
    named_url: Option<String>,
    #[arg(short = 'X', long)]
    request: Option<String>,
    #[arg(short = 'H', long)]
    header: Vec<String>,
    #[arg(short = 'd', long, aliases = ["data-binary", "data-ascii"], allow_hyphen_values = true)]
    data: Vec<String>,
    #[arg(long, allow_hyphen_values = true)]
    data_raw: Vec<String>,
    #[arg(long)]
    data_urlencode: Vec<String>,
    #[arg(long)]
    json: Option<String>,
    #[arg(short = 'G', long)]
    get: bool,
    #[arg(short = 'b', long)]
    cookie: Option<String>,
    #[arg(short = 'A', long)]
    user_agent: Option<String>,
    #[arg(short = 'e', long)]
    referer: Option<String>,
    /// These change only what curl prints, or how it connects.
    #[arg(short = 's', long = "silent", short_aliases = ['S', 'i', 'v', 'k', 'L', 'f', 'g'], action = clap::ArgAction::Count,
        aliases = ["show-error", "include", "verbose", "insecure", "location", "fail", "globoff", "compressed"])]
    _quiet: u8,
}

pub(super) fn read(line: &str) -> Result<Http, String> {
    let words = shlex::split(&line.replace("\\\r\n", " ").replace("\\\n", " "));
    let words = words.filter(|words| words.first().is_some_and(|first| first == "curl"));
    let words = words.ok_or("write a command that begins with curl, with its quotes closed")?;
    let curl = Curl::try_parse_from(words).map_err(|error| {
        let first = error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .replace("error: ", "");
        format!("{first}. Write this call with `http`")
    })?;
    let names_a_file = curl
        .data
        .iter()
        .chain(&curl.json)
        .any(|data| data.starts_with('@'));
    if names_a_file
        || curl
            .cookie
            .as_ref()
            .is_some_and(|cookie| !cookie.contains('='))
    {
        return Err("no file is read for a call. Write its text here".to_owned());
    }
    let url = curl.url.or(curl.named_url).unwrap_or_default();
    let url = url.split('#').next().unwrap_or_default();
    let place = url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
        .map_or(url, |(_, rest)| rest);
    let rest = place.find(['/', '?']).map_or("", |at| &place[at..]);
    let mut path = format!("/{}", rest.strip_prefix('/').unwrap_or(rest));

    let header = |text: &String| {
        let (name, value) = text
            .split_once(':')
            .ok_or(format!("the header {text:?} has no colon"))?;
        Ok((name.trim().to_lowercase(), value.trim().to_owned()))
    };
    let mut headers = curl
        .header
        .iter()
        .map(header)
        .collect::<Result<Vec<_>, String>>()?;
    let named = [
        ("cookie", curl.cookie),
        ("user-agent", curl.user_agent),
        ("referer", curl.referer),
    ];
    headers.extend(
        named
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?))),
    );
    let encoded = curl.data_urlencode.iter().map(|field| {
        let (name, value) = field.split_once('=').unwrap_or(("", field));
        let value = String::from_iter(form_urlencoded::byte_serialize(value.as_bytes()));
        format!("{name}={}", value.replace("%7B", "{").replace("%7D", "}"))
    });
    let kind = if curl.json.is_some() {
        "application/json"
    } else {
        "application/x-www-form-urlencoded"
    };
    let parts = Vec::from_iter(
        curl.data
            .into_iter()
            .chain(curl.data_raw)
            .chain(encoded)
            .chain(curl.json),
    );
    let mut body = (!parts.is_empty()).then(|| parts.join("&"));
    if let Some(query) = body.take_if(|_| curl.get) {
        path += &format!("{}{query}", if path.contains('?') { '&' } else { '?' });
    }
    if body.is_some() && headers.iter().all(|(name, _)| name != "content-type") {
        headers.push(("content-type".to_owned(), kind.to_owned()));
    }
    Ok(Http {
        method: curl
            .request
            .unwrap_or(if body.is_some() { "POST" } else { "GET" }.to_owned()),
        path,
        headers,
        body: body.map(Body::Text),
        keep: Default::default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_of_a_url_is_kept() {
        for url in [
            "http://shop.test:8080/a?b=1",
            "shop.test/a?b=1#c",
            "https://u@shop.test/a?b=1",
        ] {
            assert_eq!(read(&format!("curl -sS '{url}'")).unwrap().path, "/a?b=1");
        }
        assert_eq!(read("curl -G shop.test -d b=1").unwrap().path, "/?b=1");
    }

    #[test]
    fn data_make_a_post_and_no_file_is_read() {
        let call = read("curl shop.test/a \\\n --json '{\"n\": {n}}'").unwrap();
        assert_eq!(
            (&*call.method, call.body),
            ("POST", Some(Body::Text("{\"n\": {n}}".into())))
        );
        assert_eq!(
            call.headers,
            [("content-type".into(), "application/json".into())]
        );
        assert!(
            read("curl shop.test -d @secrets")
                .unwrap_err()
                .contains("no file")
        );
        assert!(read("curl shop.test -o out").unwrap_err().contains("'-o'"));
    }
}
