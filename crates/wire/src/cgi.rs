//! What CGI and FastCGI share (RFC 3875): the variables that describe a request, and the head of a script's output.

use crate::http1::{self, Error, MAX_RESPONSE_FIELDS, MAX_RESPONSE_HEAD};
use crate::{Headers, Name, ResponseHead, Status, name, syntax};

const STATUS: Name = Name::new("Status");

/// The names and values that describe a request to a script, such as `REQUEST_METHOD`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CgiVariables(pub Vec<(Vec<u8>, Vec<u8>)>);

impl CgiVariables {
    /// Adds one variable.
    pub fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.0.push((name.into(), value.as_ref().into()));
    }

    /// Adds one `HTTP_*` variable for each header name. A name with anything but letters, digits and hyphens
    /// is left out, because `X_Real_IP` would pass for `X-Real-IP`. `Proxy` is left out too, because many
    /// programs would use `HTTP_PROXY` as their own proxy.
    pub fn add_headers(&mut self, headers: &Headers) {
        let start = self.0.len();
        let is_plain =
            |name: &Name| name.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
        for (name, value) in headers.iter().filter(|(name, _)| is_plain(name) && *name != Name::new("Proxy"))
        {
            let letters = name
                .as_bytes()
                .iter()
                .map(|byte| if *byte == b'-' { b'_' } else { byte.to_ascii_uppercase() });
            let variable: Vec<u8> = b"HTTP_".iter().copied().chain(letters).collect();
            match self.0[start..].iter_mut().find(|(known, _)| *known == variable) {
                Some((_, earlier)) => {
                    earlier.extend([if name == name::COOKIE { b"; " } else { b", " }, value].concat())
                }
                None => self.0.push((variable, value.into())),
            }
        }
    }
}

/// The head of a script's output, without framing or hop-by-hop fields.
#[derive(Debug)]
pub struct ScriptHead {
    pub head: ResponseHead,
    /// How many bytes of the output the head took.
    pub size: usize,
    /// The script's `Content-Length`. Nothing guarantees that the body really has this length.
    pub length: Option<u64>,
}

/// Parses the head of a script's output. Returns `None` if the head is not complete yet.
pub fn parse_head(output: &[u8]) -> Result<Option<ScriptHead>, Error> {
    let output = &output[..output.len().min(MAX_RESPONSE_HEAD)];
    let incomplete = || if output.len() < MAX_RESPONSE_HEAD { Ok(None) } else { Err(Error::HeadTooLarge) };
    let Some(first_line) = memchr::memchr(b'\n', output).map(|end| &output[..=end]) else {
        return incomplete();
    };
    // Old scripts write a status line of their own.
    let status_line = Some(first_line).filter(|line| line.starts_with(b"HTTP/"));
    let start = status_line.map_or(0, <[u8]>::len);
    let mut slots =
        vec![httparse::EMPTY_HEADER; memchr::memchr_iter(b'\n', output).take(MAX_RESPONSE_FIELDS).count()];
    let httparse::Status::Complete((size, fields)) =
        httparse::parse_headers(&output[start..], &mut slots).map_err(http1::syntax_error)?
    else {
        return incomplete();
    };
    let mut headers = Headers::default();
    headers.copy_from(&output[..start + size], fields);
    let stated = status_line.and_then(|line| syntax::split_once(line, b' ').1).or(headers.get(STATUS));
    let status = match stated.map(|text| syntax::number(syntax::split_once(text, b' ').0)) {
        Some(Some(code @ 200..=999)) => Status(code as u16),
        Some(_) => return Err(Error::StartLine),
        None if headers.has(name::LOCATION) => Status(302),
        None => Status::OK,
    };
    let length = headers
        .has(name::CONTENT_LENGTH)
        .then(|| http1::stated_length(&headers))
        .transpose()?
        .and_then(http1::Framing::length);
    headers.remove_hop_by_hop();
    headers.remove(STATUS);
    Ok(Some(ScriptHead { head: ResponseHead { status, headers }, size: start + size, length }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_comes_from_a_field_a_status_line_or_a_location() {
        for (output, status) in [
            ("Content-type: text/html\n\n", 200),
            ("Status: 404 Not Found\r\nLocation: /a\r\n\r\n", 404),
            ("Location: /a\r\n\r\n", 302),
            ("HTTP/1.0 410 Gone\r\nA: b\r\n\r\n", 410),
        ] {
            let parsed = parse_head(format!("{output}body").as_bytes()).unwrap().unwrap();
            assert_eq!((parsed.head.status.0, parsed.size), (status, output.len()));
            assert!(!parsed.head.headers.has(STATUS));
            assert!(parse_head(&output.as_bytes()[..output.len() - 1]).unwrap().is_none());
        }
        for output in ["Status: soon\n\n", "Status: 101\n\n", "<html>\n\n", "Content-Length: x\n\n"] {
            assert!(parse_head(output.as_bytes()).is_err(), "{output}");
        }
    }

    #[test]
    fn no_header_can_pass_for_another_variable() {
        let mut variables = CgiVariables::default();
        let fields = [("X_Real_IP", "1"), ("Proxy", "2"), ("Cookie", "a=1"), ("X.Y", "3"), ("cookie", "b=2")];
        variables.add_headers(&fields.into_iter().collect());
        assert_eq!(variables.0, [(b"HTTP_COOKIE".to_vec(), b"a=1; b=2".to_vec())]);
    }
}
