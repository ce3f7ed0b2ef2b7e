//! ClickHouse's URL functions. They cut text apart without validating it, and give an empty string for a missing part.

use crate::Registry;

/// The second-level labels under which the registered name lies one level deeper, as in `example.co.uk`.
const GENERIC_LABELS: [&str; 7] = ["com", "net", "org", "co", "edu", "gov", "biz"];

pub(super) fn register(r: &mut Registry) {
    type Part = for<'a> fn(&'a str) -> &'a str;
    let parts: [(&str, Part); 15] = [
        ("protocol", protocol),
        ("domain", domain),
        ("domainWithoutWWW", |url| domain(url).strip_prefix("www.").unwrap_or(domain(url))),
        ("topLevelDomain", |url| {
            domain(url)
                .rsplit('.')
                .next()
                .filter(|it| !it.starts_with(|first: char| first.is_ascii_digit()))
                .unwrap_or("")
        }),
        ("firstSignificantSubdomain", |url| significant_domain(url).split('.').next().unwrap_or("")),
        ("cutToFirstSignificantSubdomain", significant_domain),
        ("netloc", |url| before(after_protocol(url), &['/', '?', '#'])),
        ("path", |url| before(full_path(url), &['?', '#'])),
        ("pathFull", full_path),
        ("queryString", |url| before(url, &['#']).split_once('?').map_or("", |(_, query)| query)),
        ("fragment", |url| url.split_once('#').map_or("", |(_, fragment)| fragment)),
        ("queryStringAndFragment", |url| {
            url.find(['?', '#']).map_or("", |at| url[at..].strip_prefix('?').unwrap_or(&url[at..]))
        }),
        ("cutFragment", |url| before(url, &['#'])),
        ("cutQueryStringAndFragment", |url| before(url, &['?', '#'])),
        ("basename", |path| path.rsplit(['/', '\\']).next().unwrap_or(path)),
    ];
    for (name, part) in parts {
        r.function(&format!("{name}(text) -> text"), move |c| c.map1(part));
    }
    r.function("cutQueryString(text) -> text", |c| {
        c.map1(|url: &str| format!("{}{}", before(url, &['?', '#']), url.find('#').map_or("", |at| &url[at..])))
    });
    r.function("cutURLParameter(text, text) -> text", |c| c.map2(without_parameter));
    r.function("cutWWW(text) -> text", |c| {
        c.map1(|url: &str| if domain(url).starts_with("www.") { url.replacen("www.", "", 1) } else { url.to_owned() })
    });
    r.function("port(text, int4 = 0) -> int4", |c| {
        c.map2(|url: &str, default: i32| {
            let port = host_and_port(url).split_once(':').filter(|_| !domain(url).is_empty());
            port.and_then(|(_, port)| port.parse::<u16>().ok()).map_or(default, i32::from)
        })
    });
    r.function("extractURLParameter(text, text) -> text", |c| {
        c.map2(|url: &str, name: &str| {
            parameters(url).find_map(|it| it.strip_prefix(name)?.strip_prefix('=')).unwrap_or("")
        })
    });
    r.function("extractURLParameters(text) -> text[]", |c| c.map1(|url: &str| parameters(url).collect::<Vec<_>>()));
    r.function("extractURLParameterNames(text) -> text[]", |c| {
        c.map1(|url: &str| parameters(url).map(|parameter| before(parameter, &['='])).collect::<Vec<_>>())
    });
    for (kind, is_form) in [("Component", false), ("FormComponent", true)] {
        r.function(&format!("encodeURL{kind}(text) -> text"), move |c| c.map1(|text: &str| encode(text, is_form)));
        r.function(&format!("decodeURL{kind}(text) -> text"), move |c| c.map1(|text: &str| decode(text, is_form)));
    }
}

fn before<'a>(text: &'a str, ends: &[char]) -> &'a str {
    &text[..text.find(ends).unwrap_or(text.len())]
}

fn protocol(url: &str) -> &str {
    let is_scheme = |scheme: &&str| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    url.split_once(':').map(|(scheme, _)| scheme).filter(is_scheme).unwrap_or("")
}

fn after_protocol(url: &str) -> &str {
    url[protocol(url).len()..].strip_prefix("://").or_else(|| url.strip_prefix("//")).unwrap_or(url)
}

fn host_and_port(url: &str) -> &str {
    before(after_protocol(url), &['/', '?', '#']).rsplit('@').next().unwrap_or("")
}

fn domain(url: &str) -> &str {
    let host = before(host_and_port(url), &[':']);
    let is_name = host.trim_end_matches('.').contains('.') && !host.contains(|it| " \t<>{}|\\^~[];=&".contains(it));
    if is_name { host } else { "" }
}

fn significant_domain(url: &str) -> &str {
    let host = domain(url).trim_end_matches('.');
    let is_generic = host.rsplit('.').nth(1).is_some_and(|label| GENERIC_LABELS.contains(&label));
    host.rmatch_indices('.').nth(1 + usize::from(is_generic)).map_or(host, |(at, _)| &host[at + 1..])
}

fn full_path(url: &str) -> &str {
    let rest = after_protocol(url);
    rest.find('/').map_or("", |at| &rest[at..])
}

fn parameters(url: &str) -> impl Iterator<Item = &str> {
    url.find(['?', '#']).map_or("", |at| &url[at..]).split(['?', '&', '#']).filter(|parameter| parameter.contains('='))
}

fn encode(text: &str, is_form: bool) -> String {
    text.bytes().fold(String::new(), |mut out, byte| {
        match byte {
            b' ' if is_form => out.push('+'),
            _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => out.push(byte.into()),
            _ => out.push_str(&format!("%{byte:02X}")),
        }
        out
    })
}

fn decode(text: &str, is_form: bool) -> String {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let mut escaped = [0];
        if *first == b'%' && after.get(..2).is_some_and(|digits| hex::decode_to_slice(digits, &mut escaped).is_ok()) {
            bytes.extend(escaped);
            rest = &after[2..];
        } else {
            bytes.push(if is_form && *first == b'+' { b' ' } else { *first });
            rest = after;
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn without_parameter(url: &str, name: &str) -> String {
    let query = before(url, &['?', '#']).len();
    let mut starts = url[query..].match_indices(['?', '&', '#']).map(|(at, _)| query + at + 1);
    let Some(start) = starts.find(|at| url[*at..].strip_prefix(name).is_some_and(|rest| rest.starts_with('='))) else {
        return url.to_owned();
    };
    let (head, rest) = (&url[..start], &url[start + before(&url[start..], &['&', '#']).len()..]);
    rest.strip_prefix('&').map_or_else(|| [head.strip_suffix('&').unwrap_or(head), rest], |rest| [head, rest]).concat()
}
