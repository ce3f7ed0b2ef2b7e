//! Splits JSON Lines into objects.

use drumlin_types::json::{Json, JsonKind};

use super::blocks::{Fault, line_end};

/// Each object with its line. Blank lines are passed over.
pub(super) fn objects(text: &str, first_line: usize) -> impl Iterator<Item = Result<(usize, Json<'_>), Fault>> {
    let mut position = 0;
    let lines = std::iter::from_fn(move || {
        let (start, (end, next)) = (position, line_end(text.as_bytes(), position));
        position = next;
        (start < text.len()).then(|| text[start..end].trim())
    });
    (first_line..).zip(lines).filter(|(_, text)| !text.is_empty()).map(|(line, text)| {
        let fault = match Json::parse(text) {
            Ok(object) if object.kind() == JsonKind::Object => return Ok((line, object)),
            Ok(other) => Fault::malformed(line, None, format!("expected a JSON object, found {}", other.kind().name())),
            Err(cause) => Fault::malformed(
                line,
                None,
                format!("invalid JSON: {}", cause.detail.as_ref().unwrap_or(&cause.message)),
            ),
        };
        Err(fault.with_hint("JSON Lines has one whole object on each line."))
    })
}
