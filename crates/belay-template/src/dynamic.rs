//! Dynamic references, `{{resolve:...}}`. They are found in finished values, since functions may
//! assemble one from pieces.

use crate::question::{Answer, Question};
use crate::value::Value;

const OPENING: &str = "{{resolve:";
const CLOSING: &str = "}}";

/// Gives an answer, or `None` to leave the reference as text.
type Ask<'a> = &'a mut dyn FnMut(&Question) -> Option<Answer>;

/// Whether any string in the value starts a dynamic reference.
pub fn has_dynamic_reference(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(has_dynamic_reference),
        Value::Map(map) => map.values().any(has_dynamic_reference),
        scalar => scalar.expose_text().is_some_and(|text| text.contains(OPENING)),
    }
}

/// Puts each reference's answer in its place. What an answer holds is never searched again.
pub fn resolve_dynamic_references(value: &mut Value, ask: Ask<'_>) -> Result<(), String> {
    match value {
        Value::List(items) => items.iter_mut().try_for_each(|item| resolve_dynamic_references(item, ask)),
        Value::Map(map) => map.values_mut().try_for_each(|item| resolve_dynamic_references(item, ask)),
        scalar if has_dynamic_reference(scalar) => {
            let is_secret = scalar.has_secret();
            let resolved = resolve_text(&scalar.expose_text().unwrap_or_default(), ask).map_err(|error| {
                if is_secret {
                    "a dynamic reference in a secret value cannot be resolved".into()
                } else {
                    error
                }
            })?;
            *scalar = resolved.secret_if(is_secret);
            Ok(())
        }
        _ => Ok(()),
    }
}

fn resolve_text(mut rest: &str, ask: Ask<'_>) -> Answer {
    let (mut text, mut is_secret, mut is_known) = (String::new(), false, true);
    while let Some((before, after)) = rest.split_once(OPENING) {
        let (body, after) = after.split_once(CLOSING).ok_or("a dynamic reference has no closing `}}`")?;
        let (question, key) = parse(body)?;
        text += before;
        match ask(&question).transpose()? {
            None => text.extend([OPENING, body, CLOSING]),
            Some(answer) => {
                is_secret |= question.is_secure() || answer.has_secret();
                match (answer.expose_text(), key) {
                    (None, _) => is_known = false,
                    (Some(whole), None) => text += &whole,
                    (Some(whole), Some(key)) => text += &member(&whole, key, &question)?,
                }
            }
        }
        rest = after;
    }
    Ok(if is_known { Value::from(text + rest).secret_if(is_secret) } else { Value::Unknown })
}

/// The question, and the key to take from a secret that is JSON.
fn parse(body: &str) -> Result<(Question, Option<&str>), String> {
    let (service, target) = body.split_once(':').filter(|(_, target)| !target.is_empty()).unwrap_or(("", ""));
    match service {
        "ssm" | "ssm-secure" => {
            let name = target.trim_end_matches(':').to_owned();
            Ok((Question::Parameter { name, is_secure: service == "ssm-secure" }, None))
        }
        "secretsmanager" => {
            let pieces: Vec<&str> = target.split(':').collect();
            let (id, rest) = pieces.split_at(if target.starts_with("arn:") { 7.min(pieces.len()) } else { 1 });
            let piece = |index: usize| rest.get(index).copied().filter(|piece| !piece.is_empty());
            let (stage, version) = (piece(2).map(String::from), piece(3).map(String::from));
            if rest.len() > 4
                || piece(0).is_some_and(|kind| kind != "SecretString")
                || (stage.is_some() && version.is_some())
            {
                return Err("a reference to a secret is `{{resolve:secretsmanager:ID:SecretString:KEY:STAGE:VERSION}}`, \
                    with a stage or a version but not both"
                    .into());
            }
            Ok((Question::Secret { id: id.join(":"), stage, version }, piece(1)))
        }
        _ => Err("a dynamic reference is `{{resolve:SERVICE:NAME}}`, where the service is `ssm`, `ssm-secure` or `secretsmanager`".into()),
    }
}

fn member(secret: &str, key: &str, question: &Question) -> Result<String, String> {
    let json: serde_json::Value = serde_json::from_str(secret)
        .map_err(|_| format!("{question} is not JSON, so it has no key `{key}`"))?;
    match json.get(key) {
        Some(serde_json::Value::String(text)) => Ok(text.clone()),
        Some(other) => Ok(other.to_string()),
        None => Err(format!("{question} has no key `{key}`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str, answer: Value) -> (Answer, Vec<Question>) {
        let (mut value, mut asked) = (Value::from(text), Vec::new());
        let result = resolve_dynamic_references(&mut value, &mut |question| {
            asked.push(question.clone());
            Some(Ok(answer.clone()))
        });
        (result.map(|()| value), asked)
    }

    #[test]
    fn a_reference_inside_a_string_is_replaced_once() {
        let (value, asked) = resolved("a-{{resolve:ssm:/x:3}}-b", "{{resolve:ssm:/y}}".into());
        assert_eq!(value, Ok("a-{{resolve:ssm:/y}}-b".into()));
        assert_eq!(asked, [Question::Parameter { name: "/x:3".into(), is_secure: false }]);
    }

    #[test]
    fn a_secret_is_named_by_its_arn_and_stays_secret() {
        let id = "arn:aws:secretsmanager:us-east-1:123456789012:secret:db";
        let text = format!("{{{{resolve:secretsmanager:{id}:SecretString:password:AWSPREVIOUS}}}}");
        let (value, asked) = resolved(&text, r#"{"password": "a\\b"}"#.into());
        assert_eq!(value, Ok(Value::from("a\\b").into_secret()));
        assert_eq!(
            asked,
            [Question::Secret { id: id.into(), stage: Some("AWSPREVIOUS".into()), version: None }]
        );
    }

    #[test]
    fn a_faulty_reference_is_an_error_that_quotes_no_secret() {
        for text in ["{{resolve:vault:x}}", "{{resolve:ssm:x", "{{resolve:secretsmanager:x::key}}"] {
            assert!(!resolved(text, "hunter2".into()).0.unwrap_err().contains("hunter2"));
        }
        assert_eq!(resolved("{{resolve:ssm:x}}", Value::Unknown).0, Ok(Value::Unknown));
    }
}
